/* syncs.h: fsync in the background, since to wait for the disk would stall the sampling. */
#pragma once

#include "base/memory.h"

/* Set the first two members in a zeroed one. */
struct vp_syncs {
    vp_say_function *say;             /* is told of each failure, */
    uint64_t *failures;               /* which is counted here */
    VP_VEC(struct vp_sync *) pending; /* oldest first */
};

/* Of a file or a folder. Borrows both arguments. */
void vp_syncs_start(struct vp_syncs *syncs, int fd, const char *path);
/* Takes the results that are there. */
void vp_syncs_collect(struct vp_syncs *syncs);
/* Waits for all of them. */
void vp_syncs_finish(struct vp_syncs *syncs);
