/* late_names.h: adds names to windows that were closed before those came. It reads a window for the frames
 * that lack one, and writes their late names in place of its end record, with a new one after them. A history
 * may be long, so this takes a tenth of the time at most. */
#pragma once

#include "daemon/metrics.h"
#include "daemon/spool.h"
#include "process/jit.h"

/* Borrows them all. */
struct vp_late_names *vp_late_names_new(struct vp_spool *spool, struct vp_metrics *metrics,
                                        vp_say_function *say);
void vp_late_names_free(struct vp_late_names *names);

struct vp_overdue_taker vp_late_names_taker(struct vp_late_names *names);
/* Does a little of the work. Gives the time at which it is next due. */
uint64_t vp_late_names_tend(struct vp_late_names *names, uint64_t now);
