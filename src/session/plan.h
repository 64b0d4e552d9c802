/* plan.h: what is to be recorded, and how. A plan is plain data: zero means the default, and every pointer is
 * borrowed. The same plan may be given to one session after another. */
#pragma once

#include "object/ranges.h"
#include "relay/kind.h"
#include "source/perf/options.h"

struct vp_plan {
    /* The host. With VP_PERF_GUESTS_ONLY it is no machine of the profile. */
    enum vp_perf_scope scope;
    vp_ids pids;
    const char *cgroup;
    const struct vp_cpuset *cpus;
    const char *replay;       /* an event log, in place of this machine */
    char *const *command;     /* the recording ends with it, whatever the scope */
    const int *command_stdio; /* as vp_child_options has it; NULL gives it ours */

    const struct vp_guest_kind *const *kinds; /* the ways to guests, ending with NULL */
    VP_VEC(struct vp_guest_spec) guests;
    bool all_guests;    /* also those that are found, now or later */
    bool awaits_guests; /* a named guest that is not there is no error */
    bool lists_tasks;   /* one sample of each task of the guests and the `pids`, in place of a recording */
    struct vp_hypervisor_options hypervisor;

    const char *events[VP_MAX_COUNTERS]; /* as vp_perf_counter_parse takes them */
    size_t event_count;
    uint64_t frequency, period; /* at most one of them */
    uint64_t guest_frequency;   /* for vCPUs that are held */
    uint64_t default_frequency; /* for the host and all guests, where the above give none */
    uint64_t duration, pause_percent, stack_bytes, buffer_bytes, threads;
    bool strict, data_addresses, no_stacks, no_exits, no_bpf, no_hold, no_jvm_attach, verbose;
    const struct vp_ranges *ranges;
    const char *control_path; /* of a pipe that brings more of those */
};

enum { VP_DEFAULT_FREQUENCY = 999, VP_DEFAULT_GUEST_FREQUENCY = 99 };

static inline bool vp_plan_has_host(const struct vp_plan *plan)
{
    return plan->scope != VP_PERF_GUESTS_ONLY;
}
