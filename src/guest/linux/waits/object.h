/* object.h: what a task waits on, as far as its system call and the kernel's structures tell. */
#pragma once

#include "guest/linux/task.h"
#include "process/waiting.h"

struct vp_waiter {
    const struct vp_kernel *kernel;
    const struct vp_guest_task *task;
    const struct vp_stack_window *copied;
    uint64_t sp;                     /* in the kernel */
    const struct vp_registers *user; /* all zero if they are not known */
    const struct vp_frame *frames;
    size_t depth;
    const struct vp_map *threads; /* may be NULL. Tasks' addresses, by vp_thread_key */
};

/* Tells a thread from the others of its process, by the id that these know it by. */
uint64_t vp_thread_key(const struct vp_kernel *kernel, uint64_t task);

/* The owner is left 0 without `threads`. */
void vp_find_wait_object(const struct vp_waiter *waiter, struct vp_wait_object *out);
