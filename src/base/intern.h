/* intern.h: gives each distinct byte string a dense number, from 0, in order of first appearance.
 * All zero is empty. A struct used as a key must have no padding. */
#pragma once

#include <stdbool.h>
#include <string.h>

#include "base/arena.h"
#include "base/memory.h"

struct vp_intern_key {
    const void *bytes; /* never moves; followed by a NUL */
    uint32_t length, hash;
};

struct vp_intern {
    VP_VEC(struct vp_intern_key) keys;
    uint32_t *slots; /* number + 1 */
    size_t slot_count;
    struct vp_arena arena;
};

/* `added` may be NULL. */
uint32_t vp_intern(struct vp_intern *table, const void *bytes, size_t length, bool *added);
void vp_intern_free(struct vp_intern *table);

static inline const void *vp_intern_at(const struct vp_intern *table, uint32_t number)
{
    return table->keys.at[number].bytes;
}

/* The table's own copy: equal strings give equal pointers. */
static inline const char *vp_intern_string(struct vp_intern *table, const char *text)
{
    uint32_t number = vp_intern(table, text, strlen(text), NULL);
    return vp_intern_at(table, number);
}
