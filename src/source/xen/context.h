/* context.h: turns a vCPU's context, as Xen gives it, into the state in a snapshot. */
#pragma once

#include "capture/snapshot.h"

enum vp_xen_domain_type { VP_XEN_TYPE_PV_64, VP_XEN_TYPE_PV_32, VP_XEN_TYPE_HVM };

void vp_xen_vcpu_state(enum vp_xen_domain_type type, const void *context, struct vp_vcpu_state *out);
