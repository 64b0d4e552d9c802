/* work_clock.h: clock(), without the time for which the machine stood still.
 * The host of a virtual machine may stop a CPU for 0.1 s, as for a page fault. The kernel charges that to the
 * running program, and no profiler gets a sample of it. A workload that goes by this clock makes up for it.
 */
#pragma once

#include <time.h>

/* Call it after each of many like steps. One that takes far longer than the last is taken to be as long. */
static inline clock_t work_clock(void)
{
    static clock_t last, last_step, stalled;
    clock_t now = clock(), step = now > last ? now - last : 0; /* a forked child starts from zero */
    if (step > 2 * last_step + CLOCKS_PER_SEC / 50)
        stalled += step - last_step;
    last = now;
    last_step = step;
    return now - stalled;
}
