#include "base/intern.h"

#include "base/hash.h"

static void grow(struct vp_intern *table)
{
    free(table->slots);
    table->slot_count = table->slot_count ? table->slot_count * 2 : 64;
    table->slots = vp_alloc(table->slot_count, sizeof *table->slots);
    size_t mask = table->slot_count - 1;
    for (uint32_t number = 0; number < table->keys.count; number++) {
        size_t index = table->keys.at[number].hash & mask;
        while (table->slots[index])
            index = (index + 1) & mask;
        table->slots[index] = number + 1;
    }
}

uint32_t vp_intern(struct vp_intern *table, const void *bytes, size_t length, bool *added)
{
    if (table->keys.count * 2 >= table->slot_count)
        grow(table);
    uint32_t hash = (uint32_t)vp_hash_bytes(bytes, length);
    size_t mask = table->slot_count - 1, index = hash & mask;
    for (; table->slots[index]; index = (index + 1) & mask) {
        const struct vp_intern_key *key = &table->keys.at[table->slots[index] - 1];
        if (key->hash == hash && key->length == length && memcmp(key->bytes, bytes, length) == 0)
            break;
    }
    if (added)
        *added = !table->slots[index];
    if (!table->slots[index]) {
        const void *copy = vp_arena_copy(&table->arena, bytes, length);
        vp_vec_push(&table->keys, (struct vp_intern_key){copy, (uint32_t)length, hash});
        table->slots[index] = (uint32_t)table->keys.count;
    }
    return table->slots[index] - 1;
}

void vp_intern_free(struct vp_intern *table)
{
    vp_vec_free(&table->keys);
    free(table->slots);
    vp_arena_free(&table->arena);
    *table = (struct vp_intern){0};
}
