/* expansion.h: tells compressed data from a bomb, by how far it expands (docs/limits.md). */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Up to `allowance`, any ratio passes. */
static inline bool vp_is_bomb(uint64_t stored, uint64_t expanded, uint64_t allowance, unsigned ratio)
{
    return expanded > allowance && (expanded - allowance) / ratio > stored;
}
