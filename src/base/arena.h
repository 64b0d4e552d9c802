/* arena.h: many small allocations that never move and are freed together. All zero is empty. */
#pragma once

#include <stddef.h>

struct vp_arena {
    struct vp_arena_block *newest;
    size_t used, size; /* of the newest block */
    size_t total;      /* bytes handed out */
};

/* A copy of the bytes, 8-byte aligned and followed by a NUL. */
void *vp_arena_copy(struct vp_arena *arena, const void *bytes, size_t count);
const char *vp_arena_string(struct vp_arena *arena, const char *text);
void vp_arena_free(struct vp_arena *arena);
