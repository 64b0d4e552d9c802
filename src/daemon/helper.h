/* helper.h: a process of the daemon's, for work that must never hold up the sampling. All zero is none. */
#pragma once

#include "base/child.h"
#include "daemon/metrics.h"

/* The bytes on the link. Its end of file means: stop as soon as nothing is half done. */
enum vp_helper_order { VP_HELPER_LOOK = 'l', VP_HELPER_FINISH = 'f' };

/* The child has the metrics, its end of the link, standard error, and `kept` unless that is -1. It ignores
 * the signals that stop the daemon. */
void vp_helper_start(struct vp_child *helper, struct vp_metrics *metrics, int kept,
                     int (*run)(void *context, int link), void *context);
void vp_helper_tell(const struct vp_child *helper, enum vp_helper_order order);
/* Asks it to stop, and does not wait. */
void vp_helper_dismiss(const struct vp_child *helper);
/* Collects it if it has ended. */
bool vp_helper_runs(struct vp_child *helper);
/* Kills it if it has not ended by then. */
void vp_helper_await(struct vp_child *helper, uint64_t deadline);
