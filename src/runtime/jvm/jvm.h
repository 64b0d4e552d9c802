/* jvm.h: HotSpot. Its frames are on the thread's own stack, so it needs no capture program. */
#pragma once

#include "runtime/runtime.h"

extern const struct vp_runtime vp_hotspot;
