/* windows.h: a recording as a run of profiles, each of which stands alone and begins where the last ended.
 * A window that has ended stays open for a while: guests' samples come late, and so do the names of generated
 * code. A sample goes to the window of its time. If the disk fails, samples are counted until it works again.
 */
#pragma once

#include "daemon/metrics.h"
#include "daemon/spool.h"
#include "stream/event.h"

/* The rate in force, against the one asked for. */
struct vp_rate {
    uint32_t now, full;
};

static inline uint32_t vp_rate_apply(struct vp_rate rate, uint64_t frequency)
{
    uint64_t lowered = rate.now == rate.full ? frequency : (frequency * rate.now + rate.full / 2) / rate.full;
    return (uint32_t)VP_MAX(lowered, VP_MIN(frequency, 1u));
}

struct vp_windows;

/* Borrows them all. `say` is told of each ended window that fails. */
struct vp_windows *vp_windows_new(struct vp_spool *spool, struct vp_metrics *metrics, const char *command,
                                  vp_say_function *say);
/* Ends and closes the windows that are open. */
void vp_windows_free(struct vp_windows *windows, uint64_t end);

/* Machines, counters and notes that come before the first window are repeated in every one. */
void vp_windows_take(struct vp_windows *windows, const struct vp_event *event);
/* No more will come of that machine. */
void vp_windows_forget(struct vp_windows *windows, uint32_t machine);

/* Ends the current window, and begins one. False if its file cannot be written. */
bool vp_windows_turn(struct vp_windows *windows, uint64_t now, struct vp_rate rate, struct vp_err *err)
    VP_MUST_USE;
/* False if the current window has just failed: it then takes a turn to try again. */
bool vp_windows_flush(struct vp_windows *windows, uint64_t now, struct vp_err *err) VP_MUST_USE;
/* When the oldest open window ended; 0 if only the current one is open. */
uint64_t vp_windows_oldest_end(const struct vp_windows *windows);
void vp_windows_close_oldest(struct vp_windows *windows);

/* Are the folder, its lock and the open windows where they were? */
bool vp_windows_are_in_place(const struct vp_windows *windows);
/* If not: takes the folder again, and writes deleted windows anew. One that was moved ends where it is. */
bool vp_windows_put_back(struct vp_windows *windows, struct vp_err *err) VP_MUST_USE;

uint64_t vp_windows_current_bytes(const struct vp_windows *windows);
uint64_t vp_windows_open_bytes(const struct vp_windows *windows);
/* By how much the time of day has been set since the current window began. */
int64_t vp_windows_clock_step(const struct vp_windows *windows);
