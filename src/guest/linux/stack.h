/* stack.h: a walk of a kernel stack, through interrupts and exceptions, up to where the kernel was entered.
 * Each CPU has its own walker: see cpu.h. */
#pragma once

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
    uint64_t task_pointer; /* where this CPU keeps it; 0 if not known */
    uint64_t task_stack;   /* its lowest address; 0 if not known */
    bool pc_lags;
    struct vp_parked_registers parked;
};
