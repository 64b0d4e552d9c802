/* watch.h: notices a hardware event that passed its proof and then stops interrupting, as one may after a
 * migration. All zero is ready. */
#pragma once

#include "source/perf/events.h"

struct vp_watch {
    uint64_t looked;
    struct vp_watched {
        uint64_t samples;             /* since the last look, lost ones included */
        uint64_t running, count;      /* at the last look, if it found no samples */
        uint64_t dry_time, dry_count; /* in which the CPU was surely at work for this event */
        uint64_t intercepted;         /* by the router, when it was last asked */
        bool was_dry;
    } * places; /* by ring, then counter */
    struct vp_cpu_times {
        uint64_t user, kernel;
    } * times; /* by CPU, at the last look */
};

void vp_watch_start(struct vp_watch *watch, const struct vp_perf_events *events);
/* A sample of that ring and counter came. With UINT32_MAX for the counter, one of any was lost. */
void vp_watch_see(struct vp_watch *watch, const struct vp_perf_events *events, uint32_t ring,
                  uint32_t counter);
/* Call it often. One bit for each counter that has been silent on a busy CPU for long enough. */
uint32_t vp_watch_look(struct vp_watch *watch, const struct vp_perf_events *events, uint64_t now);
void vp_watch_free(struct vp_watch *watch);
