/* catcher.h: runs processes' capture programs where BPF does not. Each CPU has a thread of ours, which the
 * sample's own interrupt wakes. It takes the CPU before the sampled thread has run on, and reads that as it
 * was. A sample for which this cannot be shown gets no copies. Nothing runs while no process has a program.
 */
#pragma once

#include <linux/perf_event.h>

#include "capture/program.h"
#include "perfabi/ring.h"
#include "stream/event.h"

struct vp_catcher;

/* `doorbell` is an epoll descriptor. While the threads run, they make it readable when a ring is filling. */
struct vp_catcher *vp_catcher_new(int doorbell);
/* Takes NULL. Call it before the rings go. */
void vp_catcher_free(struct vp_catcher *catcher);

/* Has the event wake the thread of its ring, or no longer. `layout` is that of its samples. False if there
 * can be no such thread. */
bool vp_catcher_watch(struct vp_catcher *catcher, int event, const struct perf_event_attr *layout,
                      const struct vp_ring *ring);
void vp_catcher_ignore(int event);

/* A program without steps removes the process's. */
void vp_catcher_set_program(struct vp_catcher *catcher, uint32_t pid,
                            const struct vp_process_program *program);
bool vp_catcher_has_programs(const struct vp_catcher *catcher);

/* For each sample of a CPU, in order: lends it its copies, as vp_copier_lend does. False if its process has
 * no program. */
bool vp_catcher_lend(struct vp_catcher *catcher, struct vp_event *sample);
void vp_catcher_acknowledge(struct vp_catcher *catcher);
void vp_catcher_release(struct vp_catcher *catcher);
