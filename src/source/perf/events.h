/* events.h: the perf events of one recording: for each target and CPU one per counter, and one for maps,
 * forks and names. Those have rings of their own, so that a flood of samples cannot drop them. */
#pragma once

#include "base/map.h"
#include "perfabi/counter.h"
#include "perfabi/ring.h"
#include "source/perf/copier.h"
#include "source/perf/perf.h"

struct vp_perf_event {
    int fd;
    uint32_t ring, counter;
    bool for_host, for_guests; /* whose samples it is for: the others' are dropped */
    bool standby;              /* a clock that waits for the cycles to fail; or cycles that have */
    bool of_task, has_data;
    uint64_t period; /* 0: it has a frequency */
    uint64_t throttled_since;
};

struct vp_perf_events {
    const struct vp_perf_options *options;
    struct vp_perf_counter counters[VP_MAX_COUNTERS];
    size_t counter_count;
    unsigned asked_precision[VP_MAX_COUNTERS];
    uint32_t stack_bytes; /* of perf's own copy, as the rings allow */
    bool short_of_files, short_of_memory;
    uint64_t frequency; /* as granted */
    bool user_only;     /* we may not see the kernel */
    bool follows_kernel_symbols;
    bool may_overlap; /* a thread may have inherited an event and also been given its own */

    struct vp_copier *copier;    /* NULL: perf copies the stacks */
    struct vp_err why_no_copier; /* if one was tried */
    int poll_fd;
    VP_VEC(struct vp_ring) rings;
    VP_VEC(int) ring_owners;
    VP_VEC(struct vp_perf_event) all;
    struct vp_map by_id;   /* the kernel's id to an index + 1 */
    vp_ids processes;      /* those that were attached to */
    uint32_t denied_child; /* one that was running, and that we may not profile */
};

/* Sideband events run from now on; sampling waits for vp_perf_events_enable. Close it either way. */
bool vp_perf_events_open(struct vp_perf_events *events, const struct vp_perf_options *options,
                         struct vp_err *err) VP_MUST_USE;
/* Does not enable a command's own events: its exec does. */
void vp_perf_events_enable(struct vp_perf_events *events, bool enable);
/* What the kernel says that it dropped from this ring in all; 0 before Linux 6.0. */
uint64_t vp_perf_events_lost(const struct vp_perf_events *events, uint32_t ring);

struct vp_perf_reading {
    uint64_t count, enabled, running;
};
/* Of that counter's events on that ring, or with UINT32_MAX on all, added up. */
struct vp_perf_reading vp_perf_events_read(const struct vp_perf_events *events, uint32_t ring,
                                           uint32_t counter);
/* Puts the clock in the place of these cycles. False if none stands by. */
bool vp_perf_events_fall_back(struct vp_perf_events *events, uint32_t counter, const char *reason);
bool vp_perf_events_have_data(const struct vp_perf_events *events, uint32_t counter);
void vp_perf_events_close(struct vp_perf_events *events);
