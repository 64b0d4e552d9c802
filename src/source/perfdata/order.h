/* order.h: puts records in order of time. perf writes each CPU's buffer in turn and marks the end of each
 * round; nothing in a round is older than the newest record of the round before last.
 * Set `deliver` and `context` in a zeroed struct. */
#pragma once

#include <linux/perf_event.h>

#include "base/memory.h"

struct vp_queued_record {
    uint64_t time, number;
    struct perf_event_header *record;
};

struct vp_record_order {
    void (*deliver)(void *context, const struct perf_event_header *record);
    void *context;
    VP_VEC(struct vp_queued_record) queue;
    size_t bytes;
    uint64_t count, newest, newest_before_round;
};

/* Takes over the record, which is from malloc. One with no time (0) is delivered at once. */
void vp_order_add(struct vp_record_order *order, struct perf_event_header *record, uint64_t time);
void vp_order_end_round(struct vp_record_order *order);
/* For records that come without rounds: no more will come that are that old. */
void vp_order_release(struct vp_record_order *order, uint64_t time);
/* Delivers the rest, and frees all. */
void vp_order_finish(struct vp_record_order *order);
