/* events.h: the perf events of one recording: for each target and CPU one per counter, and one for maps,
 * forks and names. Those have rings of their own, so that a flood of samples cannot drop them. */
#pragma once

#include "base/map.h"
#include "perfabi/counter.h"
#include "perfabi/ring.h"
#include "source/perf/copier.h"
#include "source/perf/options.h"

struct vp_perf_event {
    int fd;
    uint32_t ring, counter;
    bool for_host, for_guests; /* whose samples it is for: the others' are dropped */
    bool standby;              /* a clock that waits for the cycles to fail; or cycles that have */
    bool of_task;
    bool on_exec;    /* the command's exec enables it */
    uint64_t period; /* 0: it has a frequency */
    uint64_t sample_type, read_format;
    uint64_t period_began;    /* at its last sample, or when a throttle was lifted */
    uint64_t throttled_since; /* 0 unless it is */
    double missed, interval;  /* while throttled: samples that are not reported yet, and the time of each */
};

struct vp_perf_events {
    const struct vp_perf_options *options;
    struct vp_perf_counter counters[VP_MAX_COUNTERS];
    size_t counter_count;
    unsigned asked_precision[VP_MAX_COUNTERS];
    uint32_t stack_bytes; /* of perf's own copy, as the rings allow */
    bool short_of_files, short_of_memory;
    uint64_t frequency;        /* as granted */
    bool user_only;            /* we may not see the kernel */
    bool has_periodic;         /* some counter is not sampled at each occurrence */
    bool has_clock_for_guests; /* the last counter, which the user did not ask for */
    bool reads_in_samples;     /* the kernel lets inherited events have PERF_SAMPLE_READ */
    bool running, paused;
    size_t ring_size, wanted_ring_size;
    size_t usual_ring_size;       /* a quarter of it wakes the recorder; any room beyond it is for delays */
    double cycles_per_nanosecond; /* nominal; 0 if no counter is of cycles */

    struct vp_copier *copier;    /* NULL: perf copies the stacks */
    struct vp_err why_no_copier; /* if stacks are recorded */
    int poll_fd;
    VP_VEC(struct vp_ring) rings;
    VP_VEC(int) ring_owners;
    VP_VEC(struct vp_perf_event) all;
    struct vp_map by_id; /* the kernel's id to an index + 1 */
};

/* The kinds of event that a target may get. */
enum vp_perf_part {
    VP_SIDEBAND = 1,
    VP_EXACT = 2,    /* counters that are sampled at each occurrence */
    VP_PERIODIC = 4, /* the other counters */
    VP_KERNEL_SYMBOLS = 8,
};

struct vp_perf_target {
    pid_t pid; /* a thread, -1 for all, or a cgroup's descriptor */
    unsigned long flags;
    unsigned parts;
    const uint32_t *cpu; /* NULL: each */
    bool on_exec, for_guests, guests_only;
};

/* Chooses the counters and opens the rings; targets.h attaches the events. Close it either way. */
bool vp_perf_events_open(struct vp_perf_events *events, const struct vp_perf_options *options,
                         struct vp_err *err) VP_MUST_USE;
/* These leave the cause in errno. An event that is added to a running recording starts at once. */
bool vp_perf_events_may_attach(const struct vp_perf_events *events, struct vp_perf_target target);
bool vp_perf_events_attach(struct vp_perf_events *events, struct vp_perf_target target);
void vp_perf_events_detach_all(struct vp_perf_events *events);
/* For a CPU that has come online. True if it is new, and now has rings. Otherwise its own events, which the
 * kernel ended when it went offline, are closed; those of tasks go on. */
bool vp_perf_events_add_cpu(struct vp_perf_events *events, uint32_t cpu);
/* Gives the thread idle events that its children do not inherit: one for software, one for the PMU. */
void vp_perf_events_unclone(const struct vp_perf_events *events, pid_t tid, int fds[static 2]);
/* The time between two samples of a clock with that period, or with 0 of one at our frequency. */
uint64_t vp_perf_clock_interval(const struct vp_perf_events *events, uint64_t period);

void vp_perf_events_pause(struct vp_perf_events *events, bool paused);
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
/* Puts the clock in the place of these cycles. Gives the time at which it did, or 0 if none stands by. */
uint64_t vp_perf_events_fall_back(struct vp_perf_events *events, uint32_t counter, const char *reason);
bool vp_perf_events_have_data(const struct vp_perf_events *events, uint32_t counter);
void vp_perf_events_close(struct vp_perf_events *events);
