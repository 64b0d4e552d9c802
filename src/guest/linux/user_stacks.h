/* user_stacks.h: the steps that copy a Linux thread's user stacks, on the host and in a guest alike. They
 * copy the stack that the thread is on, up to its end, and the stack that a signal handler or Go's runtime
 * came from. */
#pragma once

#include "capture/pieces.h"
#include "guest/linux/layout.h"

struct vp_linux_cpu;

struct vp_thread_steps {
    const struct vp_linux_cpu *cpu;
    const struct vp_layout *layout;
    unsigned word; /* the kernel's */
    struct vp_stack_limits limits;
    struct vp_operand kernel, user; /* the address spaces */
};

/* For the task in VP_IN_TASK. `sp` is a variable that holds its user stack pointer, and may be changed.
 * It sets VP_IN_THREAD. */
void vp_write_user_stacks(struct vp_builder *b, const struct vp_thread_steps *thread, struct vp_operand sp);

/* Loads a member of one of the kernel's structures; 0 if the kernel has no such member. */
struct vp_operand vp_write_member(struct vp_builder *b, const struct vp_thread_steps *thread,
                                  struct vp_operand structure, enum vp_field field);
