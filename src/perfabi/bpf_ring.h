/* bpf_ring.h: reads a BPF ring buffer in place, one record at a time. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* All zero is a ring that is always empty. */
struct vp_bpf_ring {
    unsigned long *consumed, *produced;
    size_t size;
    unsigned long next; /* after the record that was handed out */
};

/* With -1 for `fd`, a ring in shared memory that we fill ourselves, for a child to read. Leaves errno on
 * failure. */
bool vp_bpf_ring_map(struct vp_bpf_ring *ring, int fd, size_t size);
void vp_bpf_ring_unmap(struct vp_bpf_ring *ring);
/* No process that is forked from now on has the ring. */
void vp_bpf_ring_withhold(const struct vp_bpf_ring *ring);
/* The next record, valid until the next call; NULL if there is none yet. */
const void *vp_bpf_ring_next(struct vp_bpf_ring *ring, size_t *length);
/* For a ring of our own. False if it is full. */
bool vp_bpf_ring_put(struct vp_bpf_ring *ring, const void *record, uint32_t length);
