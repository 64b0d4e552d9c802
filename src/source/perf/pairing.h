/* pairing.h: finds a sample's copy in a CPU's ring. Both come in the same order, but perf may lose a sample
 * whose copy is there. */
#pragma once

#include <stdbool.h>

#include "source/perf/copier_shared.h"

struct vp_pairing {
    const struct vp_copier_label *labels;
    uint32_t slots;
    uint64_t next; /* the position of the first copy that is still to be had */
    bool out_of_step;
};

/* Sets *position to that of the sample's copy, and moves past it. False if there is none. `sp` is the
 * sample's user stack pointer, or 0. */
bool vp_pair(struct vp_pairing *pairing, uint64_t head, uint64_t time, uint64_t sp, uint64_t *position);
