/* stack.h: walks an x86 kernel's stack, by ORC or frame pointers. */
#pragma once

#include "guest/linux/stack.h"

void vp_x86_kernel_unwind(const struct vp_kernel_walk *walk, const struct vp_registers *registers,
                          struct vp_kernel_trace *trace);

/* Where a system call's first instructions keep the user's stack pointer on this CPU; 0 if not known. */
uint64_t vp_x86_parked_sp(const struct vp_kernel *kernel, uint64_t task_pointer);
