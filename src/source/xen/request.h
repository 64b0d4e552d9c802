/* request.h: what a recording's events and options mean in a Xen dom0. */
#pragma once

#include "relay/kind.h"

/* The kind's `open_hypervisor`. */
bool vp_xen_open_hypervisor(struct vp_hypervisor_request *request, struct vp_err *err) VP_MUST_USE;
