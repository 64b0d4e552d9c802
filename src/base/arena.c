#include "base/arena.h"

#include <string.h>

#include "base/memory.h"

struct vp_arena_block {
    struct vp_arena_block *older;
    _Alignas(8) char bytes[];
};

void *vp_arena_copy(struct vp_arena *arena, const void *bytes, size_t count)
{
    size_t needed = (count + 8) & ~(size_t)7;
    if (needed > arena->size - arena->used) {
        size_t usual = VP_MIN(arena->total + 512, 64 * VP_KIB);
        arena->size = VP_MAX(needed, usual);
        arena->used = 0;
        struct vp_arena_block *block = vp_realloc(NULL, 1, sizeof *block + arena->size);
        block->older = arena->newest;
        arena->newest = block;
    }
    char *copy = arena->newest->bytes + arena->used;
    arena->used += needed;
    arena->total += needed;
    if (count > 0)
        memcpy(copy, bytes, count);
    copy[count] = 0;
    return copy;
}

const char *vp_arena_string(struct vp_arena *arena, const char *text)
{
    return vp_arena_copy(arena, text, strlen(text));
}

void vp_arena_free(struct vp_arena *arena)
{
    while (arena->newest) {
        struct vp_arena_block *older = arena->newest->older;
        free(arena->newest);
        arena->newest = older;
    }
    *arena = (struct vp_arena){0};
}
