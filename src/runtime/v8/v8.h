/* v8.h: V8, as Node has it. */
#pragma once

#include "runtime/runtime.h"

extern const struct vp_runtime vp_v8;
