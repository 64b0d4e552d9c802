/* split [SECONDS]: spends 60%, 30% and 10% of its CPU time in three functions, each under its own caller.
 * Without an argument it runs until it is killed. Build it with -O2 -fomit-frame-pointer. */
#include <stdint.h>
#include <stdlib.h>

#include "work_clock.h"

static volatile uint64_t sink;

/* The same loop at the same alignment in each, so that time is in proportion to the count. The local
 * array gives each function a frame that only unwind tables describe. */
#define WORKER(name, seed)                                                                                   \
    __attribute__((noinline, aligned(64))) static void name(unsigned count)                                  \
    {                                                                                                        \
        volatile uint64_t frame[8] = {seed};                                                                 \
        uint32_t value = (uint32_t)frame[0];                                                                 \
        for (unsigned i = 0; i < count; i++)                                                                 \
            value = (value * value + 12345) * value;                                                         \
        sink = value;                                                                                        \
    }                                                                                                        \
    __attribute__((noinline)) static void call_##name(unsigned count)                                        \
    {                                                                                                        \
        name(count);                                                                                         \
        sink++;                                                                                              \
    }

WORKER(sixty, 60)
WORKER(thirty, 30)
WORKER(ten, 10)

int main(int argc, char **argv)
{
    double seconds = argc > 1 ? strtod(argv[1], NULL) : 1e9;
    uint32_t jitter = 1;
    while ((double)work_clock() < seconds * CLOCKS_PER_SEC) {
        for (int round = 0; round < 8; round++) {
            /* A varying length keeps the rounds from beating with a sampler's period. */
            jitter = jitter * 1103515245 + 12345;
            unsigned unit = 40000 + (jitter >> 16);
            call_sixty(6 * unit);
            call_thirty(3 * unit);
            call_ten(unit);
        }
    }
    return 0;
}
