/* counter.h: an event that perf can count. event_names.h finds one by its name, and proof.h tries it out. */
#pragma once

#include <linux/perf_event.h>

#include "base/cpuset.h"
#include "base/text.h"
#include "stream/router.h"

#define VP_SHORTEST_TIMER (10 * VP_MICROSECOND) /* the kernel gives a clock no shorter period */

enum vp_counter_class {
    /* On the cores' own PMU. */
    VP_COUNTS_CYCLES,
    VP_COUNTS_STEADILY, /* any work causes it, in proportion */
    VP_COUNTS_ON_CORE,
    /* Elsewhere. */
    VP_COUNTS_ON_OTHER_PMU,
    VP_COUNTS_TIME,
    VP_COUNTS_FAULTS,
    VP_COUNTS_IN_KERNEL, /* a software event that is invisible from user mode */
    VP_COUNTS_TRACEPOINT,
    VP_COUNTS_OFF_CPU,
};

enum { VP_MAX_VARIANTS = 5, VP_BEST_PRECISION = 3 };

/* What is opened on some of the CPUs. A hybrid CPU has one for each kind of core. */
struct vp_perf_variant {
    uint32_t type;
    uint64_t config[3];
    bool everywhere;
    bool shared; /* it counts for a whole package, on one CPU of each, and for no task */
    struct vp_cpuset cpus;
};

struct vp_perf_counter {
    char name[128];
    const char *requested;
    char modifiers[16];
    char fallback_reason[200]; /* "" if it is what was requested */
    enum vp_counter_class class;
    struct vp_perf_variant variants[VP_MAX_VARIANTS];
    size_t variant_count;
    bool exclude_user, exclude_kernel, exclude_hypervisor;
    enum vp_side side;
    unsigned precision;
    bool for_whole_cpus; /* it is to be opened for no task, so it need not work for one */
    bool best_precision; /* :P asks for no level in particular */
    uint64_t period;     /* from its name; 0 if that gives none */
    double scale;        /* from counts to `unit` */
    char unit[24];
};

/* NULL if it does not count on that CPU. */
const struct vp_perf_variant *vp_perf_counter_on(const struct vp_perf_counter *counter, uint32_t cpu);
/* Sets what is counted, and in which modes. */
void vp_perf_counter_apply(const struct vp_perf_counter *counter, const struct vp_perf_variant *variant,
                           struct perf_event_attr *attr);

/* Is it sure to go on, and to interrupt, while a KVM guest runs? */
bool vp_perf_counter_sees_guests(const struct vp_perf_counter *counter);
/* Are both the same software event, such as a page fault? A clock has a timer of its own, and is not. */
bool vp_perf_counters_fire_together(const struct vp_perf_counter *one, const struct vp_perf_counter *other);

static inline bool vp_perf_counter_is_on_core(const struct vp_perf_counter *counter)
{
    return counter->class <= VP_COUNTS_ON_CORE;
}

static inline bool vp_perf_counter_is_hardware(const struct vp_perf_counter *counter)
{
    return counter->class <= VP_COUNTS_ON_OTHER_PMU;
}

static inline bool vp_perf_counter_needs_kernel(const struct vp_perf_counter *counter)
{
    return counter->class >= VP_COUNTS_IN_KERNEL || counter->exclude_user;
}

enum vp_name_kind {
    VP_NAME_HARDWARE,
    VP_NAME_CACHE,
    VP_NAME_SOFTWARE,
    VP_NAME_PMU,
    VP_NAME_MODEL,
    VP_NAME_TRACEPOINT,
    VP_NAME_ALIAS, /* another spelling, or OProfile's */
};
typedef void vp_name_visitor(void *context, const char *name, enum vp_name_kind kind);
