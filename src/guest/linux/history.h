/* history.h: what each vCPU has been running, for naming the samples of a hardware counter. Such a sample
 * has a task only if snapshots before and after it show the same one, and it was never switched out. */
#pragma once

#include "guest/counted.h"
#include "guest/linux/code.h"
#include "guest/linux/user.h"

enum { VP_HISTORY_PROCESSES = 16 };

/* All zero is empty. */
struct vp_history {
    struct vp_streak {
        struct vp_task_identity task;
        uint64_t switches, since, until;
    } streaks[VP_MAX_VCPUS];
    struct vp_task_identity processes[VP_HISTORY_PROCESSES]; /* the latest first */
    struct vp_guest_task scratch;
};

/* `task` is NULL if the snapshot showed none. */
void vp_history_add(struct vp_history *history, const struct vp_vcpu_state *state,
                    const struct vp_guest_task *task);

struct vp_history_names {
    const struct vp_kernel *kernel;
    struct vp_code *code;
    struct vp_user *user;
};

/* Fills the empty `frames`, unless the sample is in the hypervisor. Returns its task, or NULL. All is
 * valid until the next call. */
const struct vp_guest_task *vp_history_resolve(struct vp_history *history,
                                               const struct vp_history_names *names,
                                               const struct vp_counted *counted, vp_frames *frames);
