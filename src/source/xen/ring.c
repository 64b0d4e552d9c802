#include "source/xen/ring.h"

#include "base/cursor.h"
#include "stream/sample.h"

enum { HEADER = offsetof(struct vp_xenoprof_ring, records), NARROW_RECORD = 12, WIDE_RECORD = 16 };

/* A 32-bit reader may catch the count between its halves. */
static uint64_t lost_so_far(const struct vp_xenoprof_ring *ring)
{
    const volatile struct vp_xenoprof_ring *shared = ring;
    uint64_t lost = shared->lost;
    for (uint64_t again; (again = shared->lost) >> 32 != lost >> 32;)
        lost = again;
    return lost;
}

bool vp_xenoprof_reader_open(struct vp_xenoprof_reader *reader, void *ring, size_t size)
{
    *reader = (struct vp_xenoprof_reader){.ring = ring};
    if (size <= HEADER || (reader->capacity = reader->ring->capacity) == 0)
        return false;
    reader->record_size = (uint32_t)((size - HEADER) / reader->capacity);
    reader->lost = lost_so_far(ring);
    return reader->record_size == NARROW_RECORD || reader->record_size == WIDE_RECORD;
}

static struct vp_xenoprof_record record_at(const struct vp_xenoprof_reader *reader, uint32_t index)
{
    const uint8_t *bytes = (const uint8_t *)reader->ring + HEADER + (size_t)index * reader->record_size;
    return (struct vp_xenoprof_record){vp_load(bytes, 8), bytes[8], bytes[9]};
}

static uint32_t after(const struct vp_xenoprof_reader *reader, uint32_t index)
{
    return index + 1 < reader->capacity ? index + 1 : 0;
}

uint64_t vp_xenoprof_read(struct vp_xenoprof_reader *reader, bool traced,
                          void (*take)(void *context, struct vp_counted *sample), void *context)
{
    struct vp_xenoprof_ring *ring = reader->ring;
    uint32_t head = __atomic_load_n(&ring->head, __ATOMIC_ACQUIRE), tail = ring->tail;
    while (head < reader->capacity && tail < reader->capacity && tail != head) {
        /* A backtrace is a mark, the sample, then its callers. Those that come after we have taken their
         * sample are left out. */
        if (traced) {
            bool is_mark = record_at(reader, tail).address == VP_XENOPROF_ESCAPE;
            if (is_mark && after(reader, tail) == head)
                break;
            tail = after(reader, tail);
            if (!is_mark)
                continue;
        }
        struct vp_xenoprof_record record = record_at(reader, tail);
        struct vp_counted sample = {.vcpu = ring->vcpu,
                                    .event = record.counter,
                                    .mode = record.mode == VP_XENOPROF_USER     ? VP_MODE_USER
                                            : record.mode == VP_XENOPROF_KERNEL ? VP_MODE_KERNEL
                                                                                : VP_MODE_HYPERVISOR,
                                    .depth = 1,
                                    .traced = traced,
                                    .addresses = {record.address}};
        for (tail = after(reader, tail); traced && tail != head; tail = after(reader, tail)) {
            uint64_t caller = record_at(reader, tail).address;
            if (caller == VP_XENOPROF_ESCAPE)
                break;
            if (sample.depth < VP_MAX_COUNTED_DEPTH)
                sample.addresses[sample.depth++] = caller;
        }
        take(context, &sample);
    }
    __atomic_store_n(&ring->tail, tail, __ATOMIC_RELEASE);
    uint64_t before = reader->lost;
    reader->lost = lost_so_far(ring);
    return reader->lost > before ? reader->lost - before : 0;
}
