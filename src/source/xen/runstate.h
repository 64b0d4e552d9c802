/* runstate.h: what a vCPU's time is to be counted as, from Xen's view of it at each sample. */
#pragma once

#include "source/xen/abi.h"

enum vp_xen_runstate { VP_XEN_OFFLINE, VP_XEN_BLOCKED, VP_XEN_RUNNABLE, VP_XEN_RUNNING };

/* All zero is new. */
struct vp_xen_account {
    uint64_t time, cpu_time;
    double backlog; /* samples that it has run for and not been given */
};

enum vp_xen_runstate vp_xen_classify(struct vp_xen_account *account, const struct vp_xen_vcpu_info *info,
                                     uint64_t now);
