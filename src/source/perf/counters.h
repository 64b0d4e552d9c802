/* counters.h: tells the profile and the user what a recording's events are, and what becomes of them. */
#pragma once

#include <stdio.h>

#include "source/perf/watch.h"

struct vp_counters {
    struct vp_perf_events *events;
    const struct vp_sink *sink;
    uint32_t machine;
    uint32_t dried; /* one bit for each */
    uint64_t started, samples[VP_MAX_COUNTERS];
    struct vp_watch watch;
};

/* The time that one sample of off-cpu stands for. */
uint64_t vp_off_cpu_interval(const struct vp_perf_events *events);
void vp_counters_describe(const struct vp_counters *counters);
/* Call it often. True if one has just dried up; a clock then takes its place, if one can. */
bool vp_counters_mind(struct vp_counters *counters, uint64_t now);
/* What only the whole recording shows: a counter that was shared, or one that never fired. */
void vp_counters_review(const struct vp_counters *counters);
void vp_counters_print(const struct vp_counters *counters, FILE *out);
