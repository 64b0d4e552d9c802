/* quotas.h: how much of a VMM's wait for CPUs was by the quota of a cgroup. The scheduler counts the two as
 * one for a thread, but each cgroup says how long it was throttled. */
#pragma once

#include "base/proc.h"
#include "stream/standstill.h"

struct vp_quota {
    char *path; /* in the hierarchy */
    uint64_t throttled, unexplained, read_at;
};

struct vp_quota_thread {
    uint32_t tid;
    uint64_t found_at;
    vp_ids cgroups; /* its own and those above it, as indexes */
};

/* All zero but for the pid is new. */
struct vp_quotas {
    uint32_t pid;
    VP_VEC(struct vp_quota) cgroups;
    VP_VEC(struct vp_quota_thread) threads;
    char *mount; /* of the hierarchy with the controller */
    bool unified;
};

/* Takes the times to compare with. */
void vp_quotas_meet(struct vp_quotas *quotas, uint32_t tid);
/* Was that much of the thread's wait by a quota? Then it writes whose. */
bool vp_quotas_blame(struct vp_quotas *quotas, uint32_t tid, uint64_t wait, char cause[static VP_MAX_CAUSE]);
void vp_quotas_free(struct vp_quotas *quotas);
