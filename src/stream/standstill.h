/* standstill.h: the time in which a vCPU runs no code, as samples. Their task and their leaf are named for
 * the mode, and under the leaf there may be a frame that names the cause. */
#pragma once

#include "stream/cause.h"
#include "stream/sample.h"

#define VP_CAUSE_IMAGE "[cause]"

static inline bool vp_mode_stands_still(unsigned mode)
{
    return mode == VP_MODE_IDLE || mode == VP_MODE_STEAL || (mode >= VP_MODE_IOWAIT && mode < VP_MODE_COUNT);
}

/* These two take such a mode. The second appends the first frames of a sample, and borrows the cause. */
struct vp_task vp_standstill_task(unsigned mode);
void vp_standstill_push_marks(vp_frames *frames, uint32_t machine, unsigned mode, const char *cause);
/* Is this the name of such a task? */
bool vp_is_standstill_name(const char *name);

/* The parts of a guest's wall time. */
enum vp_wall_part {
    VP_WALL_RUNNING,
    VP_WALL_HOST,
    VP_WALL_IDLE,
    VP_WALL_IOWAIT,
    VP_WALL_STEAL,
    VP_WALL_THROTTLED,
    VP_WALL_HOST_BLOCKED,
    VP_WALL_UNSAMPLED,
    VP_WALL_PARTS
};

extern const struct vp_wall_words {
    const char *key, *meaning;
    const char *process; /* that has its samples; NULL if many do */
} vp_wall_words[VP_WALL_PARTS];

/* For a guest's sample of its first event. VP_WALL_PARTS if that is not of a vCPU's time. */
enum vp_wall_part vp_wall_part_of(unsigned mode, uint32_t cpu);
