/* proof.h: tries an event out before it is trusted. A virtual PMU may open an event and then read one
 * constant, count nonsense, or never interrupt. A proof takes about 5 ms of CPU time, and at most 25. */
#pragma once

#include "perfabi/counter.h"

enum vp_use { VP_FOR_COUNTING, VP_FOR_SAMPLING };

enum vp_verdict {
    VP_EVENT_WORKS,
    VP_EVENT_MISSING, /* it cannot be opened for this use */
    VP_EVENT_LIES,
    VP_EVENT_DENIED,
};

struct vp_proof {
    enum vp_verdict verdict;
    char fault[160]; /* "" if it works */
};

/* May lower the counter's precision, and leaves the kernel out of it if we may not see that. */
struct vp_proof vp_perf_prove(struct vp_perf_counter *counter, enum vp_use use);
/* The same for a name that is known to be good. */
struct vp_proof vp_perf_prove_named(const char *name, enum vp_use use);

struct vp_choice {
    uint64_t period; /* for an event whose name gives none; or 0 */
    bool strict;     /* no stand-in, and no lower precision than was asked for */
    bool whole_cpus; /* no task gets events of its own */
    bool for_guests; /* KVM's are recorded, so it is changed into one that sees them, where there is one */
};

/* Parses an event and proves it for sampling. Cycles fall back to cpu-clock at a matching period; any other
 * event that does not work is an error. `asked_precision` may be NULL. */
bool vp_perf_counter_choose(const char *text, struct vp_choice choice, struct vp_perf_counter *out,
                            unsigned *asked_precision, struct vp_err *err) VP_MUST_USE;
/* What takes the place of these cycles. */
struct vp_perf_counter vp_perf_stand_in(const struct vp_perf_counter *cycles, const char *reason);
/* By what the CPU says of its speed; an Arm CPU says nothing, so there by the last proof of its cycles. */
double vp_nominal_cycles_per_nanosecond(void);
