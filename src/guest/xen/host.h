/* host.h: reads a guest that is itself a Xen host. Each domain is a machine of its own, with Xen's work for
 * it, and, if it is PV, its own kernel and programs. Machine 0 has the idle CPUs, and what belongs to no
 * domain. */
#pragma once

#include "guest/system.h"

extern const struct vp_guest_system vp_xen_system;
