/* still.h: runs a process's capture program on a thread that we have just taken the CPU from. */
#pragma once

#include "capture/program.h"
#include "capture/snapshot.h"
#include "stream/event.h"

/* One for each CPU, used by a thread that is bound to it. */
struct vp_still;

struct vp_still *vp_still_new(void);
void vp_still_free(struct vp_still *still);

/* The sample is of this CPU, or of none if the caller knows that the thread stands still. Gives its copies,
 * valid until the next call; or NULL if the thread cannot be read, differs from the sample, or has gone to
 * another CPU meanwhile. */
const struct vp_snapshot *vp_still_capture(struct vp_still *still, const struct vp_event *sample,
                                           const struct vp_process_program *program);
