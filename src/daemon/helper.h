/* helper.h: a process of the daemon's, for work that must never hold up the sampling. All zero is none. */
#pragma once

#include <sys/types.h>

#include "daemon/metrics.h"

struct vp_helper {
    pid_t pid;
    int link;
};

/* The bytes on the link. Its end of file means: stop as soon as nothing is half done. */
enum vp_helper_order { VP_HELPER_LOOK = 'l', VP_HELPER_FINISH = 'f' };

/* The child has the metrics, its end of the link, standard error, and `kept` unless that is -1. It ignores
 * the signals that stop the daemon. */
void vp_helper_start(struct vp_helper *helper, struct vp_metrics *metrics, int kept,
                     void (*run)(const void *context, int link), const void *context);
void vp_helper_tell(const struct vp_helper *helper, enum vp_helper_order order);
/* Asks it to stop, and does not wait. */
void vp_helper_dismiss(const struct vp_helper *helper);
/* Collects it if it has ended. */
bool vp_helper_runs(struct vp_helper *helper);
/* Kills it if it has not ended by then. */
void vp_helper_await(struct vp_helper *helper, uint64_t deadline);
