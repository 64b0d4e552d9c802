/* still.h: tells whether a thread of another process stayed off every CPU for a while. On a busy host a
 * vCPU's thread often waits for one, and its state can then be copied without a hold.
 * The kernel counts how often a thread was given a CPU, and how often it left one: it has one more arrival
 * than departures exactly while it runs. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* All zero is new. */
struct vp_stillness {
    uint64_t arrivals; /* at the last look */
    uint64_t waited;   /* on run queues, by then */
    uint64_t missed;   /* arrivals that the kernel has not counted, as some do now and then */
};

enum vp_thread_place {
    VP_THREAD_MAY_RUN,
    VP_THREAD_QUEUED,
    VP_THREAD_ASLEEP,
    VP_THREAD_STOPPED /* by a signal */
};

enum vp_thread_place vp_still_begin(struct vp_stillness *still, pid_t process, pid_t thread);
/* For one that was queued or asleep: true if it has not run since. */
bool vp_still_end(const struct vp_stillness *still, pid_t process, pid_t thread);
