/* capture.h: the capture program for a vCPU that runs Linux: its task, kernel stacks and user stacks. */
#pragma once

#include "capture/pieces.h"
#include "guest/linux/kernel.h"

/* In the kernel, is a task's user stack copied through its own page tables? In a context switch the vCPU has
 * those of the next task already. */
bool vp_captures_through_own_root(const struct vp_kernel *kernel);

/* `task_pointer` is the address of this CPU's pointer to its task; 0 if it is not known. */
void vp_write_linux_capture(struct vp_builder *b, const struct vp_kernel *kernel, uint64_t task_pointer,
                            const struct vp_stack_limits *limits);

/* Copies the stacks of a task that is on no CPU, given the registers that it has saved. */
void vp_write_sleeper_capture(struct vp_builder *b, const struct vp_kernel *kernel, uint64_t task,
                              const struct vp_stack_limits *limits);
