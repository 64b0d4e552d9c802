/* origin.h: which event wrote a sample. Since Linux 6.3, software events that fire on the same page fault or
 * context switch share one sample, which has the id of the first of them. So each of these says its own id
 * again, where the kernel cannot share it. */
#pragma once

#include "source/perf/events.h"

/* Both give NULL for an event that is not ours. */
struct vp_perf_event *vp_perf_event_with_id(const struct vp_perf_events *events, uint64_t id);
struct vp_perf_event *vp_perf_origin_of(const struct vp_perf_events *events,
                                        const struct perf_event_header *sample);
