/* router.h: takes the host's samples of guests that run as its processes, so that each sample is counted
 * once. The perf source calls it; those guests' sources are behind it. */
#pragma once

#include "stream/event.h"

/* An event's :G and :H. */
enum vp_side { VP_BOTH_SIDES, VP_GUEST_SIDE, VP_HOST_SIDE };

static inline bool vp_side_admits(unsigned side, bool in_guest)
{
    return side != (in_guest ? VP_HOST_SIDE : VP_GUEST_SIDE);
}

struct vp_routed_counter {
    uint32_t number, side;
    uint64_t interval;     /* between two samples of a busy CPU; 0 unless it measures all time on all CPUs */
    double per_nanosecond; /* its weight for that much work, by the CPU's nominal speed; 1 for a clock */
    bool is_clock;         /* its weights are nanoseconds */
    bool is_hardware;
    bool follows_time;  /* all the time in which a guest runs, and nothing else, gives it samples */
    bool misses_guests; /* it does not sample their own code */
    bool delayed;       /* its samples come long after they are taken, and none is of a guest's own code */
    bool host_too;      /* otherwise what is no guest's may be dropped */
};

struct vp_router_options {
    bool host_is_recorded; /* it is a machine of the profile */
    bool counts_exits, may_use_bpf;
    bool may_stop;      /* a vCPU, for its stacks */
    bool awaits_guests; /* those that start later are recorded too */
};

struct vp_router {
    /* For each event that samples for guests, before it is enabled. */
    void (*attach)(struct vp_router *router, int event, const struct vp_routed_counter *counter);
    /* Gives a raw sample of an attached event the host's own address and kernel stack, if perf took it for a
     * guest's. They last until the next call. */
    void (*restore)(struct vp_router *router, struct vp_event *sample);
    /* Where this raw sample is to go once it is named; NULL if it is the host's. */
    const struct vp_sink *(*owner)(struct vp_router *router, const struct vp_event *sample);
    /* How many samples of that counter on that CPU it has kept out of perf's ring so far. */
    uint64_t (*intercepted)(struct vp_router *router, uint32_t cpu, uint32_t counter);
    /* A clock has taken the place of these cycles. */
    void (*replace)(struct vp_router *router, uint32_t counter);
    /* After the sources that use it. */
    void (*free)(struct vp_router *router);

    /* May be set by its user. `owner` calls it at a sample of a guest that has no source yet, to open one. */
    void (*find_guests)(void *context);
    void *context;
};
