/* shortfall.h: compares the samples of each clock, and of cycles, with the CPU time that the kernel charged
 * to the target. What is missing goes into the ledger, and into the profile as a row, so that the shares of
 * the rest are not inflated. The same comparison tells how many cycles a second has.
 * Each round is: read, drain the rings, settle. All zero but for the first two members is ready. */
#pragma once

#include "source/perf/counters.h"
#include "source/perf/cpu_time.h"

/* Running totals for one counter, in its unit. */
struct vp_coverage {
    double counted, running; /* by the kernel: events, and the time for which they were counted */
    double enabled;
    double seen, own; /* the weights of all its samples, and of the target's */
    double elsewhere; /* samples that were lost, of any counter, or that BPF took for a KVM guest */
    double charged,
        in_kernel;      /* the target's CPU time in the counter's modes; and what of it we may not see */
    double busy, steal; /* of the whole machine */
    double tasks;       /* that the target has had */
};

struct vp_shortfall {
    struct vp_targets *targets;
    struct vp_counters *counters;
    uint64_t read_at, settled_at;
    struct vp_cpu_time cpu_time;
    struct vp_coverage now[VP_MAX_COUNTERS], settled[VP_MAX_COUNTERS];
    uint64_t lost;
    bool any_missing[VP_MAX_COUNTERS], explained;
    bool interrupted; /* sampling was paused, so the next round only forgets what is missing */
};

bool vp_shortfall_is_due(const struct vp_shortfall *shortfall, uint64_t now);
void vp_shortfall_read(struct vp_shortfall *shortfall, uint64_t now);
/* Reads, and forgets what is missing so far: at the start, and when a counter was replaced. */
void vp_shortfall_restart(struct vp_shortfall *shortfall, uint64_t now);
/* Emits what is missing, if it is more than chance explains. */
void vp_shortfall_settle(struct vp_shortfall *shortfall, bool is_last);

static inline void vp_shortfall_see(struct vp_shortfall *shortfall, const struct vp_raw_sample *sample,
                                    bool is_own)
{
    shortfall->now[sample->counter].seen += (double)sample->weight;
    shortfall->now[sample->counter].own += is_own ? (double)sample->weight : 0;
}
