/* tracker.h: follows one machine's raw events, and unwinds and names each sample as of its own time. */
#pragma once

#include "object/search.h"
#include "process/instance.h"
#include "process/walk.h"
#include "stream/event.h"

struct vp_tracker;

/* All zero suits a replay of this machine's events. */
struct vp_tracker_options {
    /* For an imported recording: files are found by their paths and by this search, and parsed in this
     * process. */
    const struct vp_search *search;
    bool live;          /* the processes are those in /proc now */
    bool reads_cgroups; /* of such processes */
    /* If these are set, generated code is named. Borrowed. */
    struct vp_jits *jits;
    struct vp_generator *(*new_generator)(void *context, uint32_t pid);
    void *context;
    struct vp_instances *instances; /* if it is set, runtimes are followed. Borrowed */
};

struct vp_tracker *vp_tracker_new(const struct vp_tracker_options *options);
void vp_tracker_free(struct vp_tracker *tracker);

/* Takes every raw kind but samples. */
void vp_tracker_apply(struct vp_tracker *tracker, const struct vp_event *event);
/* *out is valid until the next call of either function. `unwound` is NULL unless that is done already. */
void vp_tracker_resolve(struct vp_tracker *tracker, const struct vp_event *raw_sample,
                        const struct vp_unwound *unwound, struct vp_sample *out);
/* That of the sample that was resolved last. */
struct vp_address_space *vp_tracker_space(struct vp_tracker *tracker);
/* Some process's mappings were left out, for all had too many. */
bool vp_tracker_is_overfull(const struct vp_tracker *tracker);
/* False also for a thread that ended so long before the event that it may be forgotten soon. */
bool vp_tracker_knows_thread(const struct vp_tracker *tracker, const struct vp_event *event);
/* Does the process run a runtime, or other generated code? Its samples are to be resolved at once. */
bool vp_tracker_follows(const struct vp_tracker *tracker, uint32_t pid);
/* See vp_tasks_keep_past. */
bool vp_tracker_keeps_past(const struct vp_tracker *tracker, const struct vp_event *event);
/* NULL for an imported recording. */
struct vp_parser *vp_tracker_parser(const struct vp_tracker *tracker);

/* For samples that are unwound ahead of their turn: see vp_walk_ahead. The walker has the tracker's sites. */
struct vp_sites *vp_tracker_sites(const struct vp_tracker *tracker);
struct vp_unwound vp_tracker_walk_ahead(const struct vp_tracker *tracker, struct vp_walker *walker,
                                        const struct vp_event *raw_sample, vp_frames *frames);
