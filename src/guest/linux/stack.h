/* stack.h: walks a kernel stack, by ORC or frame pointers, through interrupts and exceptions, up to where
 * the kernel was entered. */
#pragma once

#include "guest/capture.h"
#include "guest/linux/code.h"
#include "unwind/unwind.h"

enum { VP_MAX_KERNEL_DEPTH = 512 };

struct vp_kernel_trace {
    size_t depth; /* at least 1 */
    enum vp_stack_end end;
    struct vp_registers user;              /* if the walk reached them; otherwise all zero */
    uint64_t address[VP_MAX_KERNEL_DEPTH]; /* as in vp_trace */
    bool guessed[VP_MAX_KERNEL_DEPTH];
};

struct vp_kernel_walk {
    const struct vp_kernel *kernel;
    struct vp_code *code;
    const struct vp_stack_window *stack;
    const struct vp_capture_plan *plan; /* by which that was copied */
    uint64_t task_stack;                /* its lowest address; 0 if not known */
    bool pc_lags;
};

/* The registers' ABI must be the kernel's. */
void vp_kernel_unwind(const struct vp_kernel_walk *walk, const struct vp_registers *registers,
                      struct vp_kernel_trace *trace);

/* Where in a task's stack the user's stack pointer is saved. */
uint32_t vp_kernel_user_sp_at(const struct vp_kernel *kernel);
