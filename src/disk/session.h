/* session.h: virtprof-disk, and a qemu-nbd for each qcow2 disk, at work on a guest's disks. They cache what
 * the guest goes on changing, and keep its images open, so a session is short. */
#pragma once

#include "base/child.h"
#include "disk/images.h"
#include "disk/request.h"

/* All zero is none. */
struct vp_disk_session {
    uint64_t began;
    struct vp_child helper;
    VP_VEC(struct vp_child) servers;
    int log;
    struct vp_err trouble; /* with a disk that is left out */
};

/* A failure shows in the answers. */
void vp_disk_session_begin(struct vp_disk_session *session, const struct vp_disks *disks);
/* Has the file written to `out`, if it has at most `most` bytes. The wait is bounded. */
struct vp_disk_answer vp_disk_session_copy(struct vp_disk_session *session,
                                           const struct vp_disk_request *request, int out, uint64_t most);
/* Of those of its processes that have not been reaped. */
uint64_t vp_disk_session_cpu_time(const struct vp_disk_session *session);
void vp_disk_session_end(struct vp_disk_session *session);
