#include "perfabi/bpf_ring.h"

#include <linux/bpf.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static size_t page(void)
{
    return (size_t)getpagesize();
}

/* The kernel maps the data twice over, so that no record wraps. In our own rings a record runs on into
 * the second half, and is read from there. */
static size_t producer_bytes(const struct vp_bpf_ring *ring)
{
    return page() + 2 * ring->size;
}

static uint8_t *record_at(const struct vp_bpf_ring *ring, unsigned long position)
{
    return (uint8_t *)ring->produced + page() + (position & (ring->size - 1));
}

static unsigned long span(uint32_t length)
{
    return (BPF_RINGBUF_HDR_SZ + length + 7) & ~7ul;
}

static void *map_part(int fd, size_t offset, size_t size, int protection)
{
    void *part = fd < 0 ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)
                        : mmap(NULL, size, protection, MAP_SHARED, fd, (off_t)offset);
    return part == MAP_FAILED ? NULL : part;
}

bool vp_bpf_ring_map(struct vp_bpf_ring *ring, int fd, size_t size)
{
    *ring = (struct vp_bpf_ring){.consumed = map_part(fd, 0, page(), PROT_READ | PROT_WRITE), .size = size};
    ring->produced = ring->consumed ? map_part(fd, page(), producer_bytes(ring), PROT_READ) : NULL;
    if (!ring->produced)
        vp_bpf_ring_unmap(ring);
    return ring->produced != NULL;
}

void vp_bpf_ring_unmap(struct vp_bpf_ring *ring)
{
    if (ring->consumed)
        munmap(ring->consumed, page());
    if (ring->produced)
        munmap(ring->produced, producer_bytes(ring));
    *ring = (struct vp_bpf_ring){0};
}

void vp_bpf_ring_withhold(const struct vp_bpf_ring *ring)
{
    madvise(ring->consumed, page(), MADV_DONTFORK);
    madvise(ring->produced, producer_bytes(ring), MADV_DONTFORK);
}

const void *vp_bpf_ring_next(struct vp_bpf_ring *ring, size_t *length)
{
    while (ring->produced) {
        __atomic_store_n(ring->consumed, ring->next, __ATOMIC_RELEASE);
        if (ring->next == __atomic_load_n(ring->produced, __ATOMIC_ACQUIRE))
            break;
        const uint8_t *record = record_at(ring, ring->next);
        uint32_t header = __atomic_load_n((const uint32_t *)record, __ATOMIC_ACQUIRE);
        if (header & BPF_RINGBUF_BUSY_BIT)
            break;
        *length = header & ~(uint32_t)BPF_RINGBUF_DISCARD_BIT;
        ring->next += span((uint32_t)*length);
        if (!(header & BPF_RINGBUF_DISCARD_BIT))
            return record + BPF_RINGBUF_HDR_SZ;
    }
    return NULL;
}

bool vp_bpf_ring_put(struct vp_bpf_ring *ring, const void *record, uint32_t length)
{
    unsigned long start = *ring->produced, end = start + span(length);
    if (end - __atomic_load_n(ring->consumed, __ATOMIC_ACQUIRE) > ring->size)
        return false;
    memcpy(record_at(ring, start), &length, sizeof length);
    memcpy(record_at(ring, start) + BPF_RINGBUF_HDR_SZ, record, length);
    __atomic_store_n(ring->produced, end, __ATOMIC_RELEASE);
    return true;
}
