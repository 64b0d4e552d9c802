/* tracker.h: follows one machine's raw events, and unwinds and names each sample as of its own time. */
#pragma once

#include "stream/event.h"

struct vp_tracker;

struct vp_tracker *vp_tracker_new(void);
void vp_tracker_free(struct vp_tracker *tracker);

/* Takes every raw kind but samples. */
void vp_tracker_apply(struct vp_tracker *tracker, const struct vp_event *event);
/* *out is valid until the next call of either function. */
void vp_tracker_resolve(struct vp_tracker *tracker, const struct vp_event *raw_sample, struct vp_sample *out);
