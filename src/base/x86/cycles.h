/* cycles.h: the counter by which some JIT compilers tell the time. */
#pragma once

#include <stdint.h>

static inline uint64_t vp_cycle_counter(void)
{
    return __builtin_ia32_rdtsc();
}
