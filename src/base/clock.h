/* clock.h: time in nanoseconds. Every sample of every machine is on the host's CLOCK_MONOTONIC. */
#pragma once

#include <stdint.h>
#include <sys/time.h>
#include <time.h>

#define VP_MICROSECOND UINT64_C(1000)
#define VP_MILLISECOND UINT64_C(1000000)
#define VP_SECOND UINT64_C(1000000000)

static inline uint64_t vp_clock(clockid_t clock)
{
    struct timespec now = {0};
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * VP_SECOND + (uint64_t)now.tv_nsec;
}

static inline uint64_t vp_now(void)
{
    return vp_clock(CLOCK_MONOTONIC);
}

static inline struct timespec vp_timespec(uint64_t nanoseconds)
{
    return (struct timespec){(time_t)(nanoseconds / VP_SECOND), (long)(nanoseconds % VP_SECOND)};
}

static inline uint64_t vp_nanoseconds_of(struct timeval time)
{
    return (uint64_t)time.tv_sec * VP_SECOND + (uint64_t)time.tv_usec * VP_MICROSECOND;
}

/* The time left until `deadline`, for ppoll. */
static inline struct timespec vp_until(uint64_t deadline)
{
    uint64_t now = vp_now();
    return vp_timespec(deadline > now ? deadline - now : 0);
}

static inline double vp_seconds(uint64_t nanoseconds)
{
    return (double)nanoseconds / (double)VP_SECOND;
}
