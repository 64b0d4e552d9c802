/* python.h: CPython. Its frames are a chain from the thread's state, which a capture program copies. */
#pragma once

#include "runtime/runtime.h"

extern const struct vp_runtime vp_python;
