/* leaf.h: finds the caller of V8's x86-64 code, as vp_v8_cpu has it. */
#pragma once

#include "runtime/v8/cpu.h"

enum vp_v8_leaf_state vp_x86_examine_v8_leaf(const struct vp_v8_leaf *leaf, struct vp_registers *caller);
