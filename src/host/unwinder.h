/* unwinder.h: the quick way from a host thread's stack to its frames. It keeps the rule and the name of each
 * place in a file side by side. Several can work at once, each in one thread, while no process changes. */
#pragma once

#include <pthread.h>

#include "host/tasks.h"
#include "process/walk.h"

struct vp_unwinder;

/* It reads a file only with `lock` held. That may be NULL for one that works alone. */
struct vp_unwinder *vp_unwinder_new(pthread_mutex_t *lock);
void vp_unwinder_free(struct vp_unwinder *unwinder);

/* Appends the user frames, leaf first; one that is in no file has only its address and flags. Appends none
 * if it would take a look at the process itself, or a JIT's names. */
enum vp_stack_end vp_unwinder_walk(struct vp_unwinder *unwinder, const struct vp_process *process,
                                   const struct vp_raw_sample *raw, vp_frames *frames);

/* All the windows on its stack; the first may be put in *room. Its ABI is known. */
const struct vp_stack_window *vp_raw_sample_stack(const struct vp_raw_sample *raw,
                                                  struct vp_stack_window *room);
