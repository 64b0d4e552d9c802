/* tracker.h: follows one machine's raw events, and unwinds and names each sample as of its own time. */
#pragma once

#include "object/search.h"
#include "stream/event.h"

struct vp_tracker;
struct vp_jits;

struct vp_tracker *vp_tracker_new(void);
/* For events of the past: files are found by their paths and by the search, and no process is looked at. */
struct vp_tracker *vp_tracker_new_for_import(const struct vp_search *search);
void vp_tracker_free(struct vp_tracker *tracker);

/* For processes that are alive now: names their generated code. Borrows `jits`. */
void vp_tracker_use_jits(struct vp_tracker *tracker, struct vp_jits *jits);

/* For those too: gives each sample its cgroup. */
void vp_tracker_read_cgroups(struct vp_tracker *tracker);

/* Takes every raw kind but samples. */
void vp_tracker_apply(struct vp_tracker *tracker, const struct vp_event *event);
/* *out is valid until the next call of either function. */
void vp_tracker_resolve(struct vp_tracker *tracker, const struct vp_event *raw_sample, struct vp_sample *out);
