/* linux.h: Linux as a guest system. It finds the kernel in memory, makes samples out of the snapshots of the
 * vCPUs that run it, and notices when it has gone. */
#pragma once

#include "guest/system.h"

extern const struct vp_guest_system vp_linux_system;
