/* script.h: a script's name, and the lines of its source. */
#pragma once

#include "base/cursor.h"
#include "runtime/v8/heap.h"

struct vp_v8_script {
    uint64_t source, identity; /* the second stays the same when the script is moved */
    uint32_t length, lines_before;
};

/* Of a SharedFunctionInfo. `path` may be NULL. */
bool vp_v8_script_of(const struct vp_v8_heap *heap, uint64_t shared, struct vp_v8_script *out, char *path);
/* The line of that character; 0 if it is not known. */
uint32_t vp_v8_line(const struct vp_v8_heap *heap, struct vp_v8_script *script, uint32_t character);

/* Goes through a table of source positions, which bytecode and optimized code both have. */
struct vp_v8_positions {
    struct vp_cursor table;
    uint32_t offset; /* in the code, plus one: a function's entry is at -1 */
    uint64_t position;
};

bool vp_v8_next_position(const struct vp_v8_layout *layout, struct vp_v8_positions *positions);

/* UINT32_MAX if the position has none. */
static inline uint32_t vp_v8_character_at(uint64_t position)
{
    return position & 1 ? UINT32_MAX : (uint32_t)(position >> 1 & 0x3fffffff) - 1;
}

/* The number of the inlined call that the position is in, from 1 on; 0 in the outer function. */
static inline uint32_t vp_v8_inlining_at(uint64_t position)
{
    return position >> 31 & 0xffff;
}
