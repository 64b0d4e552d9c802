/* code_copies.h: chooses when a sample carries its leaf's machine code, so that annotate has bytes which no
 * file holds. That is at a function's fourth sample, and again ever more seldom, since a read may fail or its
 * sample be dropped. All zero is empty. */
#pragma once

#include "base/buffer.h"
#include "base/map.h"
#include "stream/sample.h"

struct vp_code_copies {
    struct vp_map samples; /* by function */
    struct vp_buffer bytes;
    uint64_t kept;
    struct vp_code_copy copy; /* for the sample at hand */
};

/* Counts a sample. If its code is due, gives room for the function's `symbol_size` bytes; else NULL. */
uint8_t *vp_code_copies_room(struct vp_code_copies *copies, const struct vp_frame *leaf);
/* Says that the room was filled. */
void vp_code_copies_filled(struct vp_code_copies *copies, uint32_t abi);
/* What was filled since the last call, if anything. Valid until room is next given. */
struct vp_code_copy vp_code_copies_take(struct vp_code_copies *copies);
void vp_code_copies_free(struct vp_code_copies *copies);
