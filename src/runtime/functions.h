/* functions.h: what has been learnt of one process's functions. An address may be used again, so a key is a
 * hash of the address and of something cheap in the object that tells it from its successors.
 * All of it may be forgotten between two samples: keep no pointer into it elsewhere. All zero is empty. */
#pragma once

#include "base/intern.h"
#include "base/map.h"
#include "stream/sample.h"

/* From that offset in a function's code on, up to the next one's. */
struct vp_line_start {
    uint32_t offset, line;
};
typedef VP_VEC(struct vp_line_start) vp_line_starts;

struct vp_function {
    const char *name;
    const struct vp_image *source;
    const struct vp_line_start *lines; /* by offset */
    uint32_t line_count, first_line;
};

struct vp_functions {
    struct vp_map by_key, sources;
    struct vp_arena arena;
    size_t learnt; /* ever */
};

/* NULL if nothing has that key. */
static inline const void *vp_functions_find(const struct vp_functions *functions, uint64_t key)
{
    return vp_map_get_pointer(&functions->by_key, key);
}

/* Copies the strings and the lines, which may be NULL and need not be sorted. */
const struct vp_function *vp_functions_add(struct vp_functions *functions, uint64_t key, const char *name,
                                           const char *source, uint32_t first_line, vp_line_starts *lines);
/* Keeps a copy of anything else, such as a table of compiled code. It may point to what is kept here. */
void *vp_functions_keep(struct vp_functions *functions, uint64_t key, const void *bytes, size_t size);
size_t vp_functions_bytes(const struct vp_functions *functions);
void vp_functions_free(struct vp_functions *functions);

/* The first line, for an offset before all that have one. */
uint32_t vp_function_line(const struct vp_function *function, uint64_t offset);
