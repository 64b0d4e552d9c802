/* options.h: what the perf source is to sample, and how. */
#pragma once

#include <sys/resource.h>

#include "base/cpuset.h"
#include "base/proc.h"
#include "stream/router.h"

enum vp_perf_scope {
    VP_PERF_COMMAND,   /* pids[0] is our child, and recording starts when it calls exec */
    VP_PERF_PROCESSES, /* with their threads and descendants */
    VP_PERF_SYSTEM,
    VP_PERF_CGROUP,
    VP_PERF_GUESTS_ONLY, /* the router's; the host is no machine of the profile */
};

enum { VP_MAX_COUNTERS = 16, VP_DEFAULT_STACK_BYTES = 32768, VP_MAX_STACK_BYTES = 65528 };

struct vp_perf_options {
    enum vp_perf_scope scope;
    vp_ids pids;
    const struct rusage *reaped; /* the command's, which is all zero until it has been reaped; may be NULL */
    const char *cgroup;
    const struct vp_cpuset *cpus; /* NULL: all */
    const char *counters[VP_MAX_COUNTERS];
    size_t counter_count;       /* 0: cycles */
    uint64_t frequency, period; /* one of them is 0 */
    bool rate_is_default;       /* a tracepoint is then sampled each time */
    bool strict, data_addresses;
    uint32_t stack_bytes;     /* 0: no stacks */
    bool use_bpf;             /* where it is permitted */
    bool all_kernel_names;    /* another source has samples in this kernel too */
    uint32_t copier_bytes;    /* how much of a stack BPF copies; 0: all */
    size_t ring_bytes;        /* for each CPU; 0: what fits the rate and the limits */
    struct vp_router *router; /* may be NULL; its guests are sampled whatever the scope */
};
