#include "object/perfmap.h"

#include <string.h>

enum { BLOCK_SHIFT = 14, MAX_LINKED_SIZE = 1 << 18, LARGEST_CODE = 1 << 28 };
#define LARGE_ENTRIES UINT64_MAX /* in place of a block: they have one list for all addresses */

static void link_entry(struct vp_perfmap *map, uint64_t block)
{
    vp_vec_push(&map->links, (struct vp_perfmap_link){(uint32_t)map->entries.count,
                                                      (uint32_t)vp_map_get(&map->newest, block)});
    vp_map_put(&map->newest, block, map->links.count);
}

void vp_perfmap_give_up(struct vp_perfmap *map)
{
    map->full = true;
    vp_vec_free(&map->links);
    vp_map_free(&map->newest);
}

void vp_perfmap_put_counted(struct vp_perfmap *map, struct vp_perfmap_entry entry, size_t name_length)
{
    if (vp_perfmap_bytes(map) > VP_PERFMAP_MAX_BYTES)
        vp_perfmap_give_up(map);
    if (map->full || entry.size == 0 || entry.start + entry.size - 1 < entry.start)
        return;
    if (entry.name)
        entry.name = vp_arena_copy(&map->names, entry.name, VP_MIN(name_length, (size_t)VP_PERFMAP_MAX_LINE));
    uint64_t last = (entry.start + entry.size - 1) >> BLOCK_SHIFT;
    if (entry.size > MAX_LINKED_SIZE)
        link_entry(map, LARGE_ENTRIES);
    else
        for (uint64_t block = entry.start >> BLOCK_SHIFT; block <= last; block++)
            link_entry(map, block);
    vp_vec_push(&map->entries, entry);
}

void vp_perfmap_put(struct vp_perfmap *map, struct vp_perfmap_entry entry)
{
    vp_perfmap_put_counted(map, entry, entry.name ? strlen(entry.name) : 0);
}

static bool is_blank(char c)
{
    return c == ' ' || c == '\t';
}

/* A hexadecimal number, with or without 0x, and the blanks around it. */
static bool take_number(const char **text, const char *end, uint64_t *out)
{
    const char *at = *text;
    while (at < end && is_blank(*at))
        at++;
    if (end - at > 2 && at[0] == '0' && (at[1] == 'x' || at[1] == 'X'))
        at += 2;
    const char *first = at;
    for (*out = 0; at < end && !is_blank(*at); at++) {
        int letter = (*at | 0x20) - 'a';
        int digit = *at >= '0' && *at <= '9' ? *at - '0' : letter >= 0 && letter < 6 ? 10 + letter : -1;
        if (digit < 0 || *out >> 60)
            return false;
        *out = *out << 4 | (unsigned)digit;
    }
    bool any = at > first;
    while (at < end && is_blank(*at))
        at++;
    *text = at;
    return any;
}

bool vp_perfmap_parse(const char *line, size_t length, struct vp_perfmap_entry *out, size_t *name_length)
{
    const char *end = line + length;
    *out = (struct vp_perfmap_entry){0};
    if (length >= 3 && memcmp(line, "\xef\xbb\xbf", 3) == 0)
        line += 3;
    while (end > line && is_blank(end[-1]))
        end--;
    if (!take_number(&line, end, &out->start) || !take_number(&line, end, &out->size) || line == end ||
        !*line)
        return false;
    out->name = line;
    *name_length = VP_MIN((size_t)(end - line), (size_t)VP_PERFMAP_MAX_LINE);
    return out->size > 0 && out->size <= LARGEST_CODE && out->start + out->size - 1 >= out->start;
}

size_t vp_perfmap_bytes(const struct vp_perfmap *map)
{
    return map->names.total + map->entries.count * sizeof *map->entries.at +
           map->links.count * sizeof *map->links.at + map->newest.capacity * sizeof *map->newest.slots;
}

size_t vp_perfmap_add(struct vp_perfmap *map, const char *bytes, size_t length)
{
    size_t done = 0;
    for (size_t end = 0; end < length; end++) {
        if (bytes[end] == '\n' || bytes[end] == '\r') {
            struct vp_perfmap_entry entry;
            size_t name_length;
            if (vp_perfmap_parse(bytes + done, end - done, &entry, &name_length))
                vp_perfmap_put_counted(map, entry, name_length);
            done = end + 1;
        }
    }
    return done;
}

/* The entries that cover an address, newest first. */
struct history {
    const struct vp_perfmap *map;
    uint64_t address, small, large;
    unsigned steps;
};

static struct history history_of(const struct vp_perfmap *map, uint64_t address)
{
    return (struct history){map, address, vp_map_get(&map->newest, address >> BLOCK_SHIFT),
                            vp_map_get(&map->newest, LARGE_ENTRIES), 0};
}

static const struct vp_perfmap_entry *next_older(struct history *history)
{
    while ((history->small || history->large) && history->steps++ < VP_PERFMAP_MAX_SEARCHED) {
        uint64_t *newer = history->small > history->large ? &history->small : &history->large;
        const struct vp_perfmap_link *link = &history->map->links.at[*newer - 1];
        const struct vp_perfmap_entry *entry = &history->map->entries.at[link->entry];
        *newer = link->older;
        if (history->address - entry->start < entry->size)
            return entry;
    }
    return NULL;
}

const struct vp_perfmap_entry *vp_perfmap_find_at(const struct vp_perfmap *map, uint64_t address,
                                                  uint64_t time)
{
    struct history history = history_of(map, address);
    for (const struct vp_perfmap_entry *entry; (entry = next_older(&history));)
        if (entry->since <= time)
            return entry->name ? entry : NULL;
    return NULL;
}

const struct vp_perfmap_entry *vp_perfmap_find_first(const struct vp_perfmap *map, uint64_t address)
{
    struct history history = history_of(map, address);
    const struct vp_perfmap_entry *first = NULL;
    bool contested = false;
    for (const struct vp_perfmap_entry *entry; (entry = next_older(&history)) && entry->name; first = entry)
        contested =
            first && first->since == entry->since && (contested || strcmp(first->name, entry->name) != 0);
    return contested || history.steps > VP_PERFMAP_MAX_SEARCHED ? NULL : first;
}

void vp_perfmap_free(struct vp_perfmap *map)
{
    vp_vec_free(&map->entries);
    vp_vec_free(&map->links);
    vp_map_free(&map->newest);
    vp_arena_free(&map->names);
    map->full = false;
}
