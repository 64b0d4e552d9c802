/* governor.h: lowers the rate while profiling costs more than its budget, and raises it again.
 * The kernel does not pass a new period on to the events that children have inherited. So the host's events
 * keep their rate and run for part of the time, in short slices of random length. A guest's timer is simply
 * slowed. */
#pragma once

#include "daemon/windows.h"
#include "stream/source.h"

/* Set `rate` in a zeroed one. */
struct vp_governor {
    struct vp_rate rate;
    uint64_t looked, cost; /* at the last look */
    double load;           /* the share of one CPU that was spent before it */
    unsigned calm_looks;

    bool paused;
    uint64_t switched, switch_due;
    double credit; /* nanoseconds for which the events should yet have run */
};

/* `cost` is all time spent so far, and `budget` a share of one CPU; 0 is none. True if the rate has changed.
 */
bool vp_governor_review(struct vp_governor *governor, uint64_t now, uint64_t cost, double budget);
/* Tells the guests' timers. Call it after a change, and for new guests. */
void vp_governor_set_timers(const struct vp_governor *governor, const vp_sources *sources);
/* Pauses and resumes the host's events. Gives the time at which to call it again. */
uint64_t vp_governor_drive(struct vp_governor *governor, const vp_sources *sources, uint64_t now);
