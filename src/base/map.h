/* map.h: a hash map from 64-bit keys to nonzero 64-bit values or pointers. All zero is empty. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/hash.h"

struct vp_map_slot {
    uint64_t key, value; /* value 0: the slot is free */
};

struct vp_map {
    struct vp_map_slot *slots;
    size_t count, capacity;
};

static inline size_t vp_map_home(const struct vp_map *map, uint64_t key)
{
    return (size_t)vp_hash_mix(vp_hash_seed, key) & (map->capacity - 1);
}

static inline struct vp_map_slot *vp_map_slot_for(const struct vp_map *map, uint64_t key)
{
    size_t mask = map->capacity - 1, index = vp_map_home(map, key);
    while (map->slots[index].value && map->slots[index].key != key)
        index = (index + 1) & mask;
    return &map->slots[index];
}

/* 0 if absent. */
static inline uint64_t vp_map_get(const struct vp_map *map, uint64_t key)
{
    return map->capacity ? vp_map_slot_for(map, key)->value : 0;
}

void vp_map_put(struct vp_map *map, uint64_t key, uint64_t value);
void vp_map_remove(struct vp_map *map, uint64_t key);
void vp_map_free(struct vp_map *map);

static inline void *vp_map_get_pointer(const struct vp_map *map, uint64_t key)
{
    return (void *)(uintptr_t)vp_map_get(map, key);
}

static inline void vp_map_put_pointer(struct vp_map *map, uint64_t key, void *pointer)
{
    vp_map_put(map, key, (uintptr_t)pointer);
}

/* Visits the used slots in no order; start with *position = 0, and do not change the map meanwhile. */
const struct vp_map_slot *vp_map_next(const struct vp_map *map, size_t *position);
void *vp_map_next_pointer(const struct vp_map *map, size_t *position);
