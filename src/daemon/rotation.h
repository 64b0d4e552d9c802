/* rotation.h: when the daemon turns, flushes, closes and deletes its windows. One for each recording. */
#pragma once

#include "daemon/governor.h"
#include "daemon/late_names.h"
#include "record/recorder.h"

struct vp_rotation_limits {
    uint64_t window, max_bytes, max_age;
    double budget; /* a share of one CPU; 0: none */
};

/* Set the first members in a zeroed one. */
struct vp_rotation {
    const struct vp_rotation_limits *limits; /* they may change at any time */
    struct vp_spool *spool;
    struct vp_metrics *metrics;
    struct vp_windows *windows;
    const vp_sources *sources;
    struct vp_governor governor;
    vp_say_function *say;

    struct vp_late_names *late_names;
    uint64_t window_began; /* by the schedule, which does not drift */
    uint64_t flushed;
    bool failing;
    bool displaced;       /* at the last flush, something was missing from the folder */
    bool cannot_put_back; /* and that has been logged */
    bool must_turn;       /* the current window may have been moved away */
};

bool vp_rotation_begin(struct vp_rotation *rotation, uint64_t now, struct vp_err *err) VP_MUST_USE;
/* After each round of the recorder. Gives the time at which it is next due. */
uint64_t vp_rotation_tend(struct vp_rotation *rotation, uint64_t now, const struct vp_per_file *state);
/* Closes and frees the windows. */
void vp_rotation_end(struct vp_rotation *rotation, uint64_t now);
