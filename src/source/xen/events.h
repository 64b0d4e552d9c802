/* events.h: from the names of hardware events to what Xenoprof programs its counters with. */
#pragma once

#include <stddef.h>

#include "base/error.h"
#include "source/xen/abi.h"

#define VP_XENOPROF_PREFIX "xen:"

struct vp_xenoprof_event {
    char name[48]; /* as in a profile: "xen:cycles" */
    uint64_t period;
    int known;          /* its place in our table; -1 for a raw event */
    uint32_t code;      /* of a raw event */
    uint32_t unit_mask; /* 0: the event's own */
    bool kernel, user;  /* Xen counts as kernel; a 64-bit PV domain's kernel counts as user */
    uint32_t counter;   /* set by vp_xenoprof_assign */
};

bool vp_xenoprof_knows_event(const char *name);
/* NAME[:PERIOD[:UNIT_MASK[:KERNEL[:USER]]]], as OProfile wrote it. NAME is perf's, OProfile's, or rUUEE.
 * `period` is for a text that has none; 0 takes the event's default. */
bool vp_xenoprof_parse_event(const char *text, uint64_t period, struct vp_xenoprof_event *out,
                             struct vp_err *err) VP_MUST_USE;

/* Gives each event a counter of this CPU. Sets all the counters: Xen remembers the last user's. */
bool vp_xenoprof_assign(const struct vp_xenoprof_init *cpu, struct vp_xenoprof_event *events, size_t count,
                        struct vp_xenoprof_counter out[VP_XENOPROF_MAX_COUNTERS], struct vp_err *err)
    VP_MUST_USE;
