#include "source/xen/runstate.h"

#include "base/memory.h"

#define MAX_BACKLOG 16.0

/* A vCPU that shares a CPU with dom0 is never seen running, since it has to make way for us to look. Its
 * CPU time tells how often that was the only reason, and where it was stopped is a fair sample. */
enum vp_xen_runstate vp_xen_classify(struct vp_xen_account *account, const struct vp_xen_vcpu_info *info,
                                     uint64_t now)
{
    if (account->time && now > account->time && info->cpu_time >= account->cpu_time) {
        double share = (double)(info->cpu_time - account->cpu_time) / (double)(now - account->time);
        account->backlog = VP_MIN(account->backlog + VP_MIN(share, 1.0), MAX_BACKLOG);
    }
    account->time = now;
    account->cpu_time = info->cpu_time;
    if (!info->online)
        return VP_XEN_OFFLINE;
    if (info->blocked)
        return VP_XEN_BLOCKED;
    if (!info->running && account->backlog < 1)
        return VP_XEN_RUNNABLE;
    account->backlog = VP_MAX(account->backlog - 1, -MAX_BACKLOG);
    return VP_XEN_RUNNING;
}
