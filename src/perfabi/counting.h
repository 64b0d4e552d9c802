/* counting.h: events that are counted and not sampled. All zero counts nothing. */
#pragma once

#include "base/proc.h"
#include "perfabi/proof.h"

struct vp_count_target {
    vp_ids threads;               /* with all that they start; none: the whole system */
    const struct vp_cpuset *cpus; /* NULL: all that are online */
    bool by_cpu;
    bool from_exec; /* the one thread has yet to call exec, which starts the counting */
};

struct vp_count {
    uint64_t value, enabled, running; /* as the kernel has them, added up */
};

struct vp_counted_event {
    struct vp_perf_counter counter;
    struct vp_proof proof; /* nothing is open unless it works */
    VP_VEC(struct vp_count_source {
        int fd;
        uint32_t cpu;     /* VP_NO_CPU: all */
        uint32_t sharers; /* how many events count one task, each on some CPUs, and are enabled on all */
    }) events;
};

/* Parses, proves and opens. An event that does not work is no failure: its proof says why. */
bool vp_counted_event_open(struct vp_counted_event *counting, const char *event,
                           const struct vp_count_target *target, struct vp_err *err) VP_MUST_USE;
void vp_counted_event_enable(const struct vp_counted_event *counting, bool enable);
/* So far, on that CPU; with VP_NO_CPU, on all. */
struct vp_count vp_counted_event_read(const struct vp_counted_event *counting, uint32_t cpu);
void vp_counted_event_close(struct vp_counted_event *counting);
