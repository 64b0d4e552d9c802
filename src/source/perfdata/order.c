#include "source/perfdata/order.h"

#include <string.h>

/* Old files have no rounds; past this, the older half is taken to be whole. */
#define MAX_QUEUED_BYTES ((sizeof(void *) > 4 ? 512 : 256) * VP_MIB)
enum { OVERHEAD = 48 };

static int compare_records(const void *left, const void *right)
{
    const struct vp_queued_record *a = left, *b = right;
    return a->time != b->time ? VP_COMPARE(a->time, b->time) : VP_COMPARE(a->number, b->number);
}

static void deliver_oldest(struct vp_record_order *order, size_t count)
{
    if (count == 0)
        return;
    for (size_t i = 0; i < count; i++) {
        struct perf_event_header *record = order->queue.at[i].record;
        order->deliver(order->context, record);
        order->bytes -= record->size + OVERHEAD;
        free(record);
    }
    order->queue.count -= count;
    memmove(order->queue.at, order->queue.at + count, order->queue.count * sizeof *order->queue.at);
}

void vp_order_add(struct vp_record_order *order, struct perf_event_header *record, uint64_t time)
{
    if (time == 0 || time == UINT64_MAX) {
        order->deliver(order->context, record);
        free(record);
        return;
    }
    vp_vec_push(&order->queue, (struct vp_queued_record){time, order->count++, record});
    order->newest = VP_MAX(order->newest, time);
    order->bytes += record->size + OVERHEAD;
    if (order->bytes > MAX_QUEUED_BYTES) {
        vp_vec_sort(&order->queue, compare_records);
        deliver_oldest(order, (order->queue.count + 1) / 2);
    }
}

void vp_order_release(struct vp_record_order *order, uint64_t time)
{
    vp_vec_sort(&order->queue, compare_records);
    deliver_oldest(order, vp_vec_upper_bound(&order->queue, time));
}

void vp_order_end_round(struct vp_record_order *order)
{
    vp_order_release(order, order->newest_before_round);
    order->newest_before_round = order->newest;
}

void vp_order_finish(struct vp_record_order *order)
{
    vp_order_release(order, UINT64_MAX);
    vp_vec_free(&order->queue);
}
