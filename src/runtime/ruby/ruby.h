/* ruby.h: Ruby. Its frames are an array in the thread's execution context, which a capture program copies. */
#pragma once

#include "runtime/runtime.h"

extern const struct vp_runtime vp_ruby;
