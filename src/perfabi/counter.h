/* counter.h: from an event's name to an event that works here. */
#pragma once

#include <linux/perf_event.h>
#include <stdint.h>

#include "base/error.h"
#include "stream/diverter.h"

struct vp_perf_counter {
    char name[64];
    const char *requested;
    const char *fallback_reason; /* "" if it is what was requested */
    uint32_t type;
    uint64_t config;
    enum vp_side side;
};

/* A hardware event is tried out first, since a virtual PMU may open and then never fire. Cycles fall back
 * to cpu-clock; any other event that does not work is an error. The text is borrowed, and may end in
 * :G or :H. */
bool vp_perf_counter_choose(const char *name, struct vp_perf_counter *out, struct vp_err *err) VP_MUST_USE;
bool vp_perf_counter_is_clock(const struct vp_perf_counter *counter);
