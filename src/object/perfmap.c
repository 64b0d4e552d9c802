#include "object/perfmap.h"

#include <string.h>

enum { BLOCK_SHIFT = 14, LARGEST_CODE = 1 << 28, MAX_LINKS_SEARCHED = 1 << 16 };

/* A hexadecimal number, with or without 0x, and the spaces after it. */
static bool take_number(const char **text, const char *end, uint64_t *out)
{
    const char *at = *text;
    if (end - at > 2 && at[0] == '0' && (at[1] == 'x' || at[1] == 'X'))
        at += 2;
    const char *first = at;
    for (*out = 0; at < end && *at != ' '; at++) {
        int letter = (*at | 0x20) - 'a';
        int digit = *at >= '0' && *at <= '9' ? *at - '0' : letter >= 0 && letter < 6 ? 10 + letter : -1;
        if (digit < 0 || *out >> 60)
            return false;
        *out = *out << 4 | (unsigned)digit;
    }
    bool any = at > first;
    while (at < end && *at == ' ')
        at++;
    *text = at;
    return any;
}

static void add_line(struct vp_perfmap *map, const char *line, const char *end)
{
    struct vp_perfmap_entry entry;
    if (end > line && end[-1] == '\r')
        end--;
    if (!take_number(&line, end, &entry.start) || !take_number(&line, end, &entry.size) || line == end ||
        !*line || entry.size == 0 || entry.size > LARGEST_CODE || entry.start + entry.size < entry.start)
        return;
    entry.name = vp_arena_copy(&map->names, line, VP_MIN((size_t)(end - line), (size_t)VP_PERFMAP_MAX_LINE));
    uint64_t last = (entry.start + entry.size - 1) >> BLOCK_SHIFT;
    for (uint64_t block = entry.start >> BLOCK_SHIFT; block <= last; block++) {
        vp_vec_push(&map->links, (struct vp_perfmap_link){(uint32_t)map->entries.count,
                                                          (uint32_t)vp_map_get(&map->newest, block)});
        vp_map_put(&map->newest, block, map->links.count);
    }
    vp_vec_push(&map->entries, entry);
}

size_t vp_perfmap_bytes(const struct vp_perfmap *map)
{
    return map->names.total + map->entries.count * sizeof *map->entries.at +
           map->links.count * sizeof *map->links.at + map->newest.capacity * sizeof *map->newest.slots;
}

size_t vp_perfmap_add(struct vp_perfmap *map, const char *bytes, size_t length)
{
    size_t done = 0;
    for (const char *end; done < length && (end = memchr(bytes + done, '\n', length - done));
         done = (size_t)(end - bytes) + 1) {
        map->full |= vp_perfmap_bytes(map) > VP_PERFMAP_MAX_BYTES;
        if (!map->full)
            add_line(map, bytes + done, end);
    }
    return done;
}

const struct vp_perfmap_entry *vp_perfmap_find(const struct vp_perfmap *map, uint64_t address)
{
    /* A line that was left out may have replaced the one that would be found. */
    uint64_t link = map->full ? 0 : vp_map_get(&map->newest, address >> BLOCK_SHIFT);
    for (unsigned step = 0; link && step < MAX_LINKS_SEARCHED; step++) {
        const struct vp_perfmap_entry *entry = &map->entries.at[map->links.at[link - 1].entry];
        if (address - entry->start < entry->size)
            return entry;
        link = map->links.at[link - 1].older;
    }
    return NULL;
}

void vp_perfmap_free(struct vp_perfmap *map)
{
    vp_vec_free(&map->entries);
    vp_vec_free(&map->links);
    vp_map_free(&map->newest);
    vp_arena_free(&map->names);
    map->full = false;
}
