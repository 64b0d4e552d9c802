/* translation.h: V8 13.6 leaves the positions out of Maglev's code. What it keeps for deoptimization still
 * tells, here and there, which frames the interpreter would have. Only that version's format is known. */
#pragma once

#include "runtime/v8/code.h"

enum { VP_V8_MAX_TRANSLATED = 32 };

struct vp_v8_exit_site {
    uint64_t offset; /* of the end of a call or a branch */
    uint64_t exit;   /* the number of its exit to the deoptimizer */
};
typedef VP_VEC(struct vp_v8_exit_site) vp_v8_exit_sites;

/* These add to `out`. The first is for Maglev's code, in V8 13.6 and later. */
bool vp_v8_read_call_sites(const struct vp_v8_heap *heap, const struct vp_v8_code *code,
                           vp_v8_exit_sites *out);
/* The branches to the first `exits` exits, which start at that offset. */
bool vp_v8_read_check_sites(const struct vp_v8_heap *heap, const struct vp_v8_code *code,
                            uint64_t exits_start, uint64_t exits, vp_v8_exit_sites *out);

struct vp_v8_translated {
    uint32_t literal, offset; /* the index of the function, and the offset in its bytecode */
};

/* Gives the number of frames of the translation at that offset, outermost first; 0 if it is malformed. */
size_t vp_v8_translate(const struct vp_buffer *translations, uint64_t start,
                       struct vp_v8_translated out[static VP_V8_MAX_TRANSLATED]);
