#include "runtime/functions.h"

static const struct vp_image *source_of(struct vp_functions *functions, const char *path)
{
    uint64_t key = vp_hash_bytes(path, strlen(path));
    struct vp_image *image = vp_map_get_pointer(&functions->sources, key);
    if (!image) {
        /* The same serial in every process, so that a profile has a server's stacks once for all workers. */
        struct vp_image added = {key >> 2 | UINT64_C(1) << 62, vp_arena_string(&functions->arena, path),
                                 .kind = VP_IMAGE_SOURCE};
        image = vp_arena_copy(&functions->arena, &added, sizeof added);
        vp_map_put_pointer(&functions->sources, key, image);
    }
    return image;
}

static int compare_starts(const void *left, const void *right)
{
    const struct vp_line_start *a = left, *b = right;
    return a->offset != b->offset ? VP_COMPARE(a->offset, b->offset) : VP_COMPARE(a->line, b->line);
}

const struct vp_function *vp_functions_add(struct vp_functions *functions, uint64_t key, const char *name,
                                           const char *source, uint32_t first_line, vp_line_starts *lines)
{
    struct vp_function function = {vp_arena_string(&functions->arena, name), source_of(functions, source),
                                   .first_line = first_line};
    if (lines && lines->count > 0) {
        vp_vec_sort(lines, compare_starts);
        function.lines = vp_arena_copy(&functions->arena, lines->at, lines->count * sizeof *lines->at);
        function.line_count = (uint32_t)lines->count;
    }
    return vp_functions_keep(functions, key, &function, sizeof function);
}

void *vp_functions_keep(struct vp_functions *functions, uint64_t key, const void *bytes, size_t size)
{
    void *kept = vp_arena_copy(&functions->arena, bytes, size);
    vp_map_put_pointer(&functions->by_key, key, kept);
    functions->learnt++;
    return kept;
}

size_t vp_functions_bytes(const struct vp_functions *functions)
{
    return functions->arena.total +
           (functions->by_key.capacity + functions->sources.capacity) * sizeof(struct vp_map_slot);
}

void vp_functions_free(struct vp_functions *functions)
{
    vp_map_free(&functions->by_key);
    vp_map_free(&functions->sources);
    vp_arena_free(&functions->arena);
}

uint32_t vp_function_line(const struct vp_function *function, uint64_t offset)
{
    size_t low = 0, high = function->line_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (function->lines[middle].offset <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low > 0 ? function->lines[low - 1].line : function->first_line;
}
