/* ring.h: reads the samples that Xenoprof logs for one vCPU. Xen writes them meanwhile, from its NMI handler.
 * The layout is 32-bit or 64-bit by who first asked for the ring, and is told from its size. */
#pragma once

#include "guest/counted.h"
#include "source/xen/abi.h"

struct vp_xenoprof_reader {
    struct vp_xenoprof_ring *ring;
    uint32_t capacity, record_size;
    uint64_t lost; /* Xen's count is never reset */
};

/* `size` bytes are at `ring`. False if they are no ring. */
bool vp_xenoprof_reader_open(struct vp_xenoprof_reader *reader, void *ring, size_t size);

/* Hands on each sample, with its vCPU, mode, addresses and, as its event, the counter. `traced`: Xen was
 * asked for backtraces. Returns how many records Xen has dropped since the last call. */
uint64_t vp_xenoprof_read(struct vp_xenoprof_reader *reader, bool traced,
                          void (*take)(void *context, struct vp_counted *sample), void *context);
