#include "stream/code_keeper.h"

enum { MAX_FUNCTION = 256 << 10, MAX_KEPT = 64 << 20, MAX_COUNTED = 1 << 18 };
/* 4, 32, 256 and so on. */
#define DUE_COUNTS UINT64_C(0x4924924924924924)

uint8_t *vp_code_keeper_room(struct vp_code_keeper *keeper, const struct vp_frame *leaf)
{
    if (!leaf->symbol || !leaf->image || leaf->symbol_size <= leaf->symbol_offset ||
        leaf->symbol_size > MAX_FUNCTION || keeper->kept > MAX_KEPT)
        return NULL;
    if (keeper->samples.count >= MAX_COUNTED)
        vp_map_free(&keeper->samples);
    uint64_t key =
        vp_hash_mix(vp_hash_mix(leaf->image->serial, leaf->symbol_size), leaf->address - leaf->symbol_offset);
    uint64_t count = vp_map_get(&keeper->samples, key) + 1;
    vp_map_put(&keeper->samples, key, count);
    if ((count & (count - 1)) || !(count & DUE_COUNTS))
        return NULL;
    vp_vec_reserve(&keeper->bytes, leaf->symbol_size);
    keeper->bytes.count = leaf->symbol_size;
    keeper->copy.length = 0;
    return keeper->bytes.at;
}

void vp_code_keeper_filled(struct vp_code_keeper *keeper, uint32_t abi)
{
    keeper->copy = (struct vp_code_copy){keeper->bytes.at, (uint32_t)keeper->bytes.count, abi};
    keeper->kept += keeper->bytes.count;
}

struct vp_code_copy vp_code_keeper_take(struct vp_code_keeper *keeper)
{
    struct vp_code_copy copy = keeper->copy;
    keeper->copy.length = 0;
    return copy;
}

void vp_code_keeper_free(struct vp_code_keeper *keeper)
{
    vp_map_free(&keeper->samples);
    vp_buffer_free(&keeper->bytes);
}
