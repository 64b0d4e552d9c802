/* generator.h: a guest's processes as generators of code. Their perf maps and jitdump files are read from the
 * page cache, and from a disk where that has holes. Nothing tells us when one forks or exits, so both are
 * worked out from its task. */
#pragma once

#include "guest/linux/task.h"
#include "guest/options.h"
#include "process/jit.h"

struct vp_linux_generators;

/* Borrows the options. Late names and notes go to their `names`. */
struct vp_linux_generators *vp_linux_generators_new(const struct vp_kernel *kernel,
                                                    const struct vp_guest_options *options);
/* Gives the last late names. */
void vp_linux_generators_free(struct vp_linux_generators *all);
/* Call it between samples. Now and then it reads what is new, and lets go of the processes that have ended.
 */
void vp_linux_generators_tend(struct vp_linux_generators *all, uint64_t time);

/* That of the task's process, brought up to date. `space` is the process's. */
struct vp_jit *vp_linux_jit_of(struct vp_linux_generators *all, const struct vp_guest_task *task,
                               const struct vp_space *space);
