/* capture.h: the capture program for a vCPU that runs Linux: its task, kernel stacks and user stacks. */
#pragma once

#include "capture/pieces.h"
#include "guest/linux/kernel.h"

/* `task_pointer` is the address of this CPU's pointer to its task; 0 if it is not known. */
void vp_write_linux_capture(struct vp_builder *b, const struct vp_kernel *kernel, uint64_t task_pointer,
                            const struct vp_stack_limits *limits);
