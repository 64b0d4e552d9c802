/* system.h: Linux as a guest system: finds its kernel in memory, and notices when that has gone. */
#pragma once

#include "guest/system.h"

extern const struct vp_guest_system vp_linux_system;
