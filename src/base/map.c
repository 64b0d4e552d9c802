#include "base/map.h"

#include "base/memory.h"

static void grow(struct vp_map *map)
{
    struct vp_map larger = {.count = map->count, .capacity = map->capacity ? map->capacity * 2 : 16};
    larger.slots = vp_use_densely(vp_alloc(larger.capacity, sizeof *larger.slots),
                                  larger.capacity * sizeof *larger.slots);
    for (size_t i = 0; i < map->capacity; i++)
        if (map->slots[i].value)
            *vp_map_slot_for(&larger, map->slots[i].key) = map->slots[i];
    free(map->slots);
    *map = larger;
}

void vp_map_put(struct vp_map *map, uint64_t key, uint64_t value)
{
    if (map->count * 2 >= map->capacity)
        grow(map);
    struct vp_map_slot *slot = vp_map_slot_for(map, key);
    map->count += !slot->value;
    *slot = (struct vp_map_slot){key, value};
}

void vp_map_remove(struct vp_map *map, uint64_t key)
{
    if (!vp_map_get(map, key))
        return;
    struct vp_map_slot *slot = vp_map_slot_for(map, key);
    slot->value = 0;
    map->count--;
    /* Entries after the hole may have probed past it: place each again. */
    size_t mask = map->capacity - 1;
    for (size_t i = (size_t)(slot - map->slots + 1) & mask; map->slots[i].value; i = (i + 1) & mask) {
        struct vp_map_slot moved = map->slots[i];
        map->slots[i].value = 0;
        *vp_map_slot_for(map, moved.key) = moved;
    }
}

void vp_map_free(struct vp_map *map)
{
    free(map->slots);
    *map = (struct vp_map){0};
}

const struct vp_map_slot *vp_map_next(const struct vp_map *map, size_t *position)
{
    while (*position < map->capacity)
        if (map->slots[(*position)++].value)
            return &map->slots[*position - 1];
    return NULL;
}

void *vp_map_next_pointer(const struct vp_map *map, size_t *position)
{
    const struct vp_map_slot *slot = vp_map_next(map, position);
    return slot ? (void *)(uintptr_t)slot->value : NULL;
}
