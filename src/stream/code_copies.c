#include "stream/code_copies.h"

enum { MAX_FUNCTION = 256 << 10, MAX_KEPT = 64 << 20, MAX_COUNTED = 1 << 18 };
/* 4, 32, 256 and so on. */
#define DUE_COUNTS UINT64_C(0x4924924924924924)

uint8_t *vp_code_copies_room(struct vp_code_copies *copies, const struct vp_frame *leaf)
{
    if (!leaf->symbol || !leaf->image || leaf->symbol_size <= leaf->symbol_offset ||
        leaf->symbol_size > MAX_FUNCTION || copies->kept > MAX_KEPT)
        return NULL;
    if (copies->samples.count >= MAX_COUNTED)
        vp_map_free(&copies->samples);
    uint64_t key =
        vp_hash_mix(vp_hash_mix(leaf->image->serial, leaf->symbol_size), leaf->address - leaf->symbol_offset);
    uint64_t count = vp_map_get(&copies->samples, key) + 1;
    vp_map_put(&copies->samples, key, count);
    if ((count & (count - 1)) || !(count & DUE_COUNTS))
        return NULL;
    vp_vec_reserve(&copies->bytes, leaf->symbol_size);
    copies->bytes.count = leaf->symbol_size;
    copies->copy.length = 0;
    return copies->bytes.at;
}

void vp_code_copies_filled(struct vp_code_copies *copies, uint32_t abi)
{
    copies->copy = (struct vp_code_copy){copies->bytes.at, (uint32_t)copies->bytes.count, abi};
    copies->kept += copies->bytes.count;
}

struct vp_code_copy vp_code_copies_take(struct vp_code_copies *copies)
{
    struct vp_code_copy copy = copies->copy;
    copies->copy.length = 0;
    return copy;
}

void vp_code_copies_free(struct vp_code_copies *copies)
{
    vp_map_free(&copies->samples);
    vp_buffer_free(&copies->bytes);
}
