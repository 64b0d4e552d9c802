/* cpu_time.h: the CPU time that the kernel has charged to a recording's target, since any start. */
#pragma once

#include "source/perf/targets.h"

struct vp_cpu_time {
    uint64_t user, kernel;
    uint64_t busy, steal; /* of the whole machine; the first includes the second */
    /* False with -C, unless the target is the whole system: a task's time is not kept by CPU. */
    bool is_known;
};

/* It may be too low for a while, or for good: a process that no member reaps takes its time with it. */
struct vp_cpu_time vp_cpu_time_of(struct vp_targets *targets, uint64_t now);
