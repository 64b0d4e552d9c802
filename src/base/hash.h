/* hash.h: hashing for tables, seeded per process so that hostile input cannot aim at one bucket.
 * Never store a hash, and never let output depend on one. */
#pragma once

#include <stddef.h>
#include <stdint.h>

extern uint64_t vp_hash_seed;

static inline uint64_t vp_hash_mix(uint64_t state, uint64_t word)
{
    state = (state ^ word) * 0x9e3779b97f4a7c15u;
    state ^= state >> 32;
    state *= 0xd6e8feb86659fd93u;
    return state ^ (state >> 29);
}

uint64_t vp_hash_bytes(const void *bytes, size_t count);
