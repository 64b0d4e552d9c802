/* translation.h: V8 13.6 leaves the positions out of Maglev's code. What it keeps for deoptimization still
 * tells, for each call, which frames the interpreter would have. Only that version's format is known. */
#pragma once

#include "base/buffer.h"

enum { VP_V8_MAX_TRANSLATED = 32 };

struct vp_v8_translated {
    uint32_t literal, offset; /* the index of the function, and the offset in its bytecode */
};

/* Gives the number of frames of the translation at that offset, outermost first; 0 if it is malformed. */
size_t vp_v8_translate(const struct vp_buffer *translations, uint64_t start,
                       struct vp_v8_translated out[static VP_V8_MAX_TRANSLATED]);
