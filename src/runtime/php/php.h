/* php.h: PHP. Its frames are a chain from executor_globals, which a capture program copies. */
#pragma once

#include "runtime/runtime.h"

extern const struct vp_runtime vp_php;
