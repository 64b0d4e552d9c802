#include "perfabi/ring.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/cursor.h"
#include "base/memory.h"
#include "perfabi/records.h"

bool vp_ring_map(struct vp_ring *ring, int fd, size_t size)
{
    size_t page = (size_t)getpagesize();
    uint8_t *memory = mmap(NULL, page + size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED)
        return false;
    ring->control = (void *)memory;
    ring->data = memory + page;
    ring->size = size;
    return true;
}

void vp_ring_unmap(struct vp_ring *ring)
{
    if (ring->control)
        munmap(ring->control, (size_t)getpagesize() + ring->size);
    ring->control = NULL;
    free(ring->joined);
    ring->joined = NULL;
}

bool vp_ring_was_full(const struct vp_ring *ring)
{
    uint64_t used = __atomic_load_n(&ring->control->data_head, __ATOMIC_RELAXED) - ring->control->data_tail;
    return ring->was_full || used + UINT16_MAX >= ring->size;
}

void vp_ring_release(struct vp_ring *ring)
{
    ring->was_full = vp_ring_was_full(ring);
    __atomic_store_n(&ring->control->data_tail, ring->tail, __ATOMIC_RELEASE);
}

bool vp_ring_has_data(const struct vp_ring *ring)
{
    return __atomic_load_n(&ring->control->data_head, __ATOMIC_ACQUIRE) != ring->tail;
}

/* Records and their fields are 8-byte aligned, so no field straddles the end. */
static const void *at(const struct vp_ring *ring, uint64_t position)
{
    return ring->data + (position & (ring->size - 1));
}

static bool peek(struct vp_ring *ring, uint64_t limit)
{
    if (ring->tail == ring->head)
        return false;
    const struct perf_event_header *record = at(ring, ring->tail);
    ring->next_time = vp_load(at(ring, ring->tail + vp_perf_time_offset(record)), 8);
    return ring->next_time <= limit;
}

static const struct perf_event_header *whole_record(struct vp_ring *ring, uint64_t position)
{
    const struct perf_event_header *record = at(ring, position);
    size_t size = record->size, before_end = ring->size - (size_t)(position & (ring->size - 1));
    if (size <= before_end)
        return record;
    uint8_t *joined = ring->joined = vp_realloc(ring->joined, size, 1);
    memcpy(joined, record, before_end);
    memcpy(joined + before_end, ring->data, size - before_end);
    return (const void *)joined;
}

const struct perf_event_header *vp_ring_next_sample(struct vp_ring *ring, uint64_t since)
{
    uint64_t freed = __atomic_load_n(&ring->control->data_tail, __ATOMIC_ACQUIRE);
    ring->tail = VP_MAX(ring->tail, freed);
    ring->head = __atomic_load_n(&ring->control->data_head, __ATOMIC_ACQUIRE);
    while (ring->tail < ring->head && peek(ring, UINT64_MAX)) {
        uint64_t position = ring->tail;
        const struct perf_event_header *record = at(ring, position);
        ring->tail = record->size >= sizeof *record ? position + record->size : ring->head;
        if (record->type == PERF_RECORD_SAMPLE && ring->next_time >= since)
            return whole_record(ring, position);
    }
    return NULL;
}

bool vp_ring_is_filling(const struct vp_ring *ring)
{
    return ring->head >= __atomic_load_n(&ring->control->data_tail, __ATOMIC_RELAXED) + ring->size / 4;
}

static void take(struct vp_ring *ring, vp_record_visitor *visit, void *context)
{
    const struct perf_event_header *record = whole_record(ring, ring->tail);
    size_t size = record->size;
    visit(context, ring, record, ring->next_time);
    ring->tail = size >= sizeof *record ? ring->tail + size : ring->head;
    if (!ring->lends)
        vp_ring_release(ring);
}

static void sift_down(struct vp_ring **heap, size_t count, size_t index)
{
    for (size_t child; (child = 2 * index + 1) < count; index = child) {
        child += child + 1 < count && heap[child + 1]->next_time < heap[child]->next_time;
        if (heap[index]->next_time <= heap[child]->next_time)
            return;
        struct vp_ring *later = heap[index];
        heap[index] = heap[child];
        heap[child] = later;
    }
}

void vp_rings_drain(struct vp_ring *rings, size_t count, uint64_t limit, vp_record_visitor *visit,
                    void *context)
{
    VP_FREED struct vp_ring **heap = vp_alloc(count, sizeof(struct vp_ring *));
    size_t active = 0;
    for (struct vp_ring *ring = rings; ring < rings + count; ring++) {
        ring->head = __atomic_load_n(&ring->control->data_head, __ATOMIC_ACQUIRE);
        if (peek(ring, limit))
            heap[active++] = ring;
    }
    for (size_t i = active / 2; i-- > 0;)
        sift_down(heap, active, i);
    while (active > 0) {
        take(heap[0], visit, context);
        if (!peek(heap[0], limit))
            heap[0] = heap[--active];
        sift_down(heap, active, 0);
    }
}
