#include "object/map_file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* A file of which only an index is kept names what its lines do. Only there does a NUL end a line. */
static void compare_with_index(const char *text, size_t size, const struct vp_perfmap *whole)
{
    struct vp_map_file file = {0};
    vp_map_file_add(&file, 0, text, size / 2, 0);
    vp_map_file_shrink(&file, size % 512);
    vp_map_file_add(&file, size / 2, text + size / 2, size - size / 2, 0);
    vp_map_file_shrink(&file, size % 509);
    bool comparable = !whole->full && size < VP_PERFMAP_MAX_LINE && !memchr(text, 0, size);
    for (size_t i = 0; i < VP_MIN(2 * whole->entries.count, 200u); i++) {
        uint64_t address = whole->entries.at[i / 2].start + i % 2 * whole->entries.at[i / 2].size;
        const struct vp_perfmap_entry *expected = vp_perfmap_find(whole, address);
        struct vp_perfmap_entry line;
        bool found = vp_map_file_find(&file, vp_bytes_of_memory(text, size), address, 0, &line);
        if (comparable && (found != (expected != NULL) || (found && strcmp(line.name, expected->name) != 0)))
            abort();
    }
    vp_map_file_free(&file);
}

/* Reading a file in two parts gives what reading it at once does. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *text = (const char *)data;
    struct vp_perfmap whole = {0}, parts = {0};
    size_t all = vp_perfmap_add(&whole, text, size), first = vp_perfmap_add(&parts, text, size / 2);
    if (first + vp_perfmap_add(&parts, text + first, size - first) != all ||
        whole.entries.count != parts.entries.count)
        abort();
    VP_EACH (entry, &whole.entries)
        if (!whole.full && whole.entries.count < 1000 &&
            vp_perfmap_find(&whole, entry->start + entry->size - 1) < entry)
            abort();
    compare_with_index(text, size, &whole);
    vp_perfmap_free(&whole);
    vp_perfmap_free(&parts);
    return 0;
}
