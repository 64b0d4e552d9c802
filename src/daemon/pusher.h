/* pusher.h: the helper that pushes a folder's closed windows to one destination, oldest first. A file in the
 * folder says how far it has come, so that a later one sends nothing again and leaves nothing out. */
#pragma once

#include "daemon/destination.h"
#include "daemon/metrics.h"

struct vp_pusher_orders {
    const char *folder;
    const struct vp_destination *destination;
    const vp_push_labels *labels;
    struct vp_push_metrics *metrics;
    vp_say_function *say;
};

/* For vp_helper_start, with a struct vp_pusher_orders. */
int vp_pusher_run(void *orders, int link);
