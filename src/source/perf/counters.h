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
    uint64_t per_second[VP_MAX_COUNTERS], since[VP_MAX_COUNTERS]; /* see struct vp_counter */
    struct vp_watch watch;
};

/* The time that one sample of off-cpu stands for. */
uint64_t vp_off_cpu_interval(const struct vp_perf_events *events);
void vp_counters_describe(struct vp_counters *counters);
/* Tells the profile how many of these cycles a second has, if that has changed much. */
void vp_counters_set_rate(struct vp_counters *counters, uint32_t number, double per_second);
/* Call it often. One bit for each that has just dried up. */
uint32_t vp_counters_look(struct vp_counters *counters, uint64_t now);
/* Says so of those, and puts a clock in their place where one stands by. */
void vp_counters_replace(struct vp_counters *counters, uint32_t dried, uint64_t now);
/* What only the whole recording shows: a counter that was shared, or one that never fired. */
void vp_counters_review(const struct vp_counters *counters);
void vp_counters_print(const struct vp_counters *counters, FILE *out);
