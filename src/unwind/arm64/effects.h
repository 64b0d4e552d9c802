/* effects.h: what arm64's instructions do to the registers and the stack. Only stores of the link register
 * and of those that a callee saves are kept, and nothing is added to a value that was loaded. */
#pragma once

#include "unwind/code.h"

void vp_a64_apply(struct vp_effects *effects, uint32_t word);
/* vp_arch's `execute`. */
struct vp_executed vp_arm64_execute(struct vp_code *code, uint64_t address, struct vp_effects *effects);
