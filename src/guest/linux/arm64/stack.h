/* stack.h: walks an arm64 kernel's stack, by its frame records. */
#pragma once

#include "guest/linux/stack.h"

/* struct pt_regs starts with x0 to x30, sp and pc, which are part of the kernel's ABI. These follow. */
enum { VP_ARM64_SAVED_PSTATE = 33 * 8, VP_ARM64_SAVED_CALL_NUMBER = 35 * 8 };

void vp_arm64_kernel_unwind(const struct vp_kernel_walk *walk, const struct vp_registers *registers,
                            struct vp_kernel_trace *trace);
