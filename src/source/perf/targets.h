/* targets.h: what a recording's events are attached to, and how that follows the tasks and the CPUs.
 * A command or a process is sampled by the best of these that the kernel and the user's rights allow:
 * 1. Events of each CPU, limited to a cgroup: see cgroup.h. Samples of its other processes are dropped.
 * 2. Events that tasks inherit, with PERF_SAMPLE_READ (Linux 6.12). Tasks shorter than a period are missed.
 * 3. Inherited events alone. The kernel then swaps them between a parent and its child as it switches from
 *    one to the other, and the parent's half-used period ends with the child. An event that is not inherited
 *    stops that, so each thread that keeps forking gets one. */
#pragma once

#include "source/perf/cgroup.h"
#include "source/perf/events.h"
#include "source/perf/family.h"
#include "source/perf/hotplug.h"

struct vp_targets {
    struct vp_perf_events *events;
    struct vp_family family;          /* empty unless the scope is a command or processes */
    VP_VEC(struct vp_cgroup) cgroups; /* none is within another */
    vp_ids processes;                 /* those that were attached to; the ones asked for come first */
    uint32_t denied_child;            /* one that was running, and that we may not profile */
    bool may_overlap;                 /* a thread may have inherited an event and also been given its own */
    bool any_by_task;                 /* some of the family is sampled by inherited events */
    bool follows_kernel_symbols;
    struct vp_hotplug hotplug;
    uint64_t cgroups_checked;
};

/* Sideband events run from now on; sampling waits for vp_perf_events_enable. Close it either way. */
bool vp_targets_attach(struct vp_targets *targets, struct vp_perf_events *events, struct vp_err *err)
    VP_MUST_USE;
/* Is this sample, of that event, one of the target's? */
bool vp_targets_own(struct vp_targets *targets, const struct vp_perf_event *event,
                    const struct vp_event *sample);
/* Call it between drains. Gives events to processes that have left their cgroup, and to CPUs that have come
 * online. Lists those CPUs: what happened there until now is not known. */
vp_ids vp_targets_tend(struct vp_targets *targets, uint64_t now);
/* After records were lost: takes into the family what /proc shows of it. Gives its processes. */
vp_ids vp_targets_find_family(struct vp_targets *targets);
void vp_targets_close(struct vp_targets *targets);

static inline bool vp_scope_is_family(enum vp_perf_scope scope)
{
    return scope == VP_PERF_COMMAND || scope == VP_PERF_PROCESSES;
}
