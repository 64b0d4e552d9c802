/* hotplug.h: notices CPUs that come online, also those that were offline for a moment only. */
#pragma once

#include "base/cpuset.h"
#include "base/proc.h"

struct vp_hotplug {
    struct vp_cpuset online; /* set it before the start */
    int uevents;
    bool started;
    uint64_t checked;
};

void vp_hotplug_start(struct vp_hotplug *hotplug);
/* Call it often. Lists those that have come since the last call. */
vp_ids vp_hotplug_arrivals(struct vp_hotplug *hotplug, uint64_t now);
void vp_hotplug_close(struct vp_hotplug *hotplug);
