/* task_walk.h: from a task's registers and copied stacks to its frames, the kernel's and then the user's. */
#pragma once

#include "guest/linux/stack.h"
#include "guest/linux/user.h"
#include "guest/system.h"

/* All borrowed. */
struct vp_task_walk {
    const struct vp_kernel *kernel;
    struct vp_code *code;
    struct vp_user *user;
    const struct vp_guest_task *task; /* NULL if it is not known */
    struct vp_kernel_trace *trace;    /* is filled in */
    uint64_t task_pointer;            /* as in vp_kernel_walk */
};

/* Is the stack pointer in the kernel stack that starts there? */
bool vp_is_on_stack(const struct vp_kernel *kernel, const struct vp_moment *moment, uint64_t stack);

/* These append at least one frame. The first is for a moment in user mode, and needs the task. */
enum vp_stack_end vp_task_walk_from_user(const struct vp_task_walk *walk, const struct vp_moment *moment,
                                         vp_frames *frames);
enum vp_stack_end vp_task_walk_from_kernel(const struct vp_task_walk *walk, const struct vp_moment *moment,
                                           vp_frames *frames);

/* Borrows its texts. */
struct vp_task vp_task_of(const struct vp_guest_task *task);
