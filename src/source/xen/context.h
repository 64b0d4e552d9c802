/* context.h: turns a vCPU's context, as Xen gives it, into the state in a snapshot. */
#pragma once

#include "capture/snapshot.h"
#include "source/xen/abi.h"

void vp_xen_pv64_state(const struct vp_xen_pv64_context *context, struct vp_vcpu_state *out);
void vp_xen_pv32_state(const struct vp_xen_pv32_context *context, struct vp_vcpu_state *out);
void vp_xen_hvm_state(const struct vp_xen_hvm_context *context, struct vp_vcpu_state *out);
