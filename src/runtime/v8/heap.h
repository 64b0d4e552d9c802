/* heap.h: V8's objects, read live. A value is tagged: a small integer, or an object's address plus one.
 * The collector may have moved an object since the sample, and put another in its place. */
#pragma once

#include "base/buffer.h"
#include "runtime/v8/layout.h"

/* One process's V8, for one sample. */
struct vp_v8_heap {
    const struct vp_v8_layout *layout;
    struct vp_memory *memory;
    struct vp_functions *known;
};

/* The kinds of what is kept in `known`. Each has keys of its own. */
enum vp_v8_kept {
    VP_V8_FUNCTION,
    VP_V8_OWNER,
    VP_V8_LINES,
    VP_V8_COVER,
    VP_V8_MISSES,
    VP_V8_BASELINE,
    VP_V8_OPTIMIZED
};
enum { VP_V8_NO_TYPE = 1 << 16 };

uint64_t vp_v8_key(enum vp_v8_kept kind, const uint64_t *parts, size_t count);
#define VP_V8_KEY(kind, ...)                                                                                 \
    vp_v8_key(kind, (const uint64_t[]){__VA_ARGS__}, VP_COUNT(((const uint64_t[]){__VA_ARGS__})))
/* A number that is kept under the key, and may be changed. It starts as 0. */
uint64_t *vp_v8_cell(const struct vp_v8_heap *heap, uint64_t key);

static inline bool vp_v8_is_object(uint64_t value)
{
    return value % VP_V8_WORD == 1 && value >> 56 == 0;
}

static inline int32_t vp_v8_integer(uint64_t value)
{
    return (int32_t)(value >> 32);
}

/* These give 0 if the value is no object, or cannot be read. */
uint64_t vp_v8_number(const struct vp_v8_heap *heap, uint64_t object, uint64_t offset, unsigned width);

static inline uint64_t vp_v8_field(const struct vp_v8_heap *heap, uint64_t object, uint64_t offset)
{
    return vp_v8_number(heap, object, offset, VP_V8_WORD);
}

uint32_t vp_v8_length(const struct vp_v8_heap *heap, uint64_t array);
uint64_t vp_v8_element(const struct vp_v8_heap *heap, uint64_t array, uint64_t index);
uint32_t vp_v8_type(const struct vp_v8_heap *heap, uint64_t object);
/* Is it where the collector moves objects every few milliseconds? */
bool vp_v8_is_young(const struct vp_v8_heap *heap, uint64_t object);
/* Fills an empty buffer with the array's bytes, which start at `header`. */
bool vp_v8_bytes(const struct vp_v8_heap *heap, uint64_t array, unsigned header, struct vp_buffer *out);

bool vp_v8_is_string(const struct vp_v8_heap *heap, uint64_t value);
uint32_t vp_v8_string_length(const struct vp_v8_heap *heap, uint64_t string);
bool vp_v8_characters(const struct vp_v8_heap *heap, uint64_t string, uint32_t first, uint32_t count,
                      uint16_t *out);
/* As UTF-8, cut to fit. A value that is no string gives "". False if a string cannot be read. */
bool vp_v8_text(const struct vp_v8_heap *heap, uint64_t value, char out[static VP_MAX_NAME]);
