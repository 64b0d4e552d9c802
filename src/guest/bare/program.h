/* program.h: a guest that is not Linux, but one ELF program at its link-time addresses: a unikernel,
 * another system's kernel, firmware. */
#pragma once

#include "guest/system.h"

extern const struct vp_guest_system vp_bare_system;
