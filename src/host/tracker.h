/* tracker.h: follows one machine's raw events, and unwinds and names each sample as of its own time. */
#pragma once

#include "object/search.h"
#include "stream/event.h"

struct vp_tracker;
struct vp_jits;
struct vp_process;

/* What a vp_unwinder made of a sample. */
struct vp_unwound {
    const struct vp_frame *frames;
    size_t depth;
    enum vp_stack_end end;
};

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
/* *out is valid until the next call of either function. `unwound` is NULL unless that is done already. */
void vp_tracker_resolve(struct vp_tracker *tracker, const struct vp_event *raw_sample,
                        const struct vp_unwound *unwound, struct vp_sample *out);
/* Some process's mappings were left out, for all had too many. */
bool vp_tracker_is_overfull(const struct vp_tracker *tracker);
bool vp_tracker_knows_thread(const struct vp_tracker *tracker, uint32_t pid, uint32_t tid);
/* The sample's process, if a vp_unwinder can serve for it; or NULL. Changes nothing. */
const struct vp_process *vp_tracker_quick_process(const struct vp_tracker *tracker,
                                                  const struct vp_event *raw_sample);
