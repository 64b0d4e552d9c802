/* ring.h: a perf event's ring buffer, and the merging of several by time. Records are read in place. */
#pragma once

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct vp_ring {
    struct perf_event_mmap_page *control;
    const uint8_t *data;
    size_t size;
    uint64_t head, tail;
    uint64_t next_time;     /* of the record at the tail */
    uint64_t reported_lost; /* samples, as its records of losses have told */
    uint32_t cpu;
    bool sideband; /* holds maps, forks and names rather than samples */
    bool lends;    /* visited records stay as they are until vp_ring_release */
    bool was_full;
    uint8_t *joined; /* the last record that ran round the end */
};

/* `size` is a power of two, of at least a page. Leaves errno on failure. */
bool vp_ring_map(struct vp_ring *ring, int fd, size_t size);
void vp_ring_unmap(struct vp_ring *ring);
void vp_ring_release(struct vp_ring *ring);
/* At some time, the largest record would not have fitted. */
bool vp_ring_was_full(const struct vp_ring *ring);
bool vp_ring_has_data(const struct vp_ring *ring);

/* These two are for a second reader, which has its own copy of the struct and frees no room. The first gives
 * the next sample that is no older than `since`, or NULL; `next_time` is then that of the last record it met.
 */
const struct perf_event_header *vp_ring_next_sample(struct vp_ring *ring, uint64_t since);
bool vp_ring_is_filling(const struct vp_ring *ring);

typedef void vp_record_visitor(void *context, struct vp_ring *ring, const struct perf_event_header *record,
                               uint64_t time);

/* Visits, oldest first, the records of all rings up to the time `limit`. Read the clock for `limit` before
 * the call: whatever caused such a record was then already in its own ring. Events must be opened by
 * vp_perf_attr(), which fixes where a record has its time. */
void vp_rings_drain(struct vp_ring *rings, size_t count, uint64_t limit, vp_record_visitor *visit,
                    void *context);
