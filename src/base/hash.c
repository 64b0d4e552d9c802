#include "base/hash.h"

#include <sys/random.h>

#include "base/cursor.h"

uint64_t vp_hash_seed;

__attribute__((constructor)) static void seed_hashes(void)
{
    if (getrandom(&vp_hash_seed, sizeof vp_hash_seed, GRND_NONBLOCK) < 0)
        vp_hash_seed = (uintptr_t)&vp_hash_seed;
}

uint64_t vp_hash_bytes(const void *bytes, size_t count)
{
    const uint8_t *at = bytes;
    uint64_t state = vp_hash_seed + count;
    for (; count >= 8; count -= 8, at += 8)
        state = vp_hash_mix(state, vp_load(at, 8));
    return count ? vp_hash_mix(state, vp_load(at, count)) : state;
}
