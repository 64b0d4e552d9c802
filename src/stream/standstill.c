#include "stream/standstill.h"

#include <string.h>

const struct vp_wall_words vp_wall_words[VP_WALL_PARTS] = {
    [VP_WALL_RUNNING] = {"running", "running its own code", NULL},
    [VP_WALL_HOST] = {"host", "the host at work for it", NULL},
    [VP_WALL_IDLE] = {"idle", "nothing to do", "[idle]"},
    [VP_WALL_IOWAIT] = {"iowait", "waiting for I/O", "[iowait]"},
    [VP_WALL_STEAL] = {"steal", "waiting for a host CPU", "[steal]"},
    [VP_WALL_THROTTLED] = {"throttled", "throttled by a CPU quota", "[throttled]"},
    [VP_WALL_HOST_BLOCKED] = {"host_blocked", "blocked in the host", "[host-blocked]"},
    [VP_WALL_UNSAMPLED] = {"unsampled", "on a CPU, without samples", "[unsampled]"},
};

enum vp_wall_part vp_wall_part_of(unsigned mode, uint32_t cpu)
{
    switch (mode) {
    case VP_MODE_HOST:
        return cpu == VP_NO_CPU ? VP_WALL_PARTS : VP_WALL_HOST;
    case VP_MODE_IDLE:
        return VP_WALL_IDLE;
    case VP_MODE_IOWAIT:
        return VP_WALL_IOWAIT;
    case VP_MODE_STEAL:
        return VP_WALL_STEAL;
    case VP_MODE_THROTTLED:
        return VP_WALL_THROTTLED;
    case VP_MODE_HOST_BLOCKED:
        return VP_WALL_HOST_BLOCKED;
    case VP_MODE_UNSAMPLED:
        return VP_WALL_UNSAMPLED;
    default:
        return VP_WALL_RUNNING;
    }
}

struct vp_task vp_standstill_task(unsigned mode)
{
    const char *name = vp_wall_words[vp_wall_part_of(mode, 0)].process;
    uint32_t id = mode == VP_MODE_IDLE ? 0 : VP_NO_TASK;
    return (struct vp_task){id, id, name, name, ""};
}

void vp_standstill_push_marks(vp_frames *frames, uint32_t machine, unsigned mode, const char *cause)
{
    static struct vp_image leaves[VP_MODE_COUNT], causes;
    const char *name = vp_standstill_task(mode).thread;
    size_t first = frames->count;
    vp_vec_push(frames, vp_mark(&leaves[mode], name, name, machine));
    if (*cause)
        vp_vec_push(frames, vp_mark(&causes, VP_CAUSE_IMAGE, cause, machine));
    for (; first < frames->count; first++)
        frames->at[first].mode = (uint8_t)mode;
}

bool vp_is_standstill_name(const char *name)
{
    for (unsigned mode = 0; mode < VP_MODE_COUNT; mode++)
        if (vp_mode_stands_still(mode) && strcmp(name, vp_standstill_task(mode).thread) == 0)
            return true;
    return false;
}
