/* look.h: what the guest's scheduler knows of a task. While its look stays the same and it is on no CPU, its
 * stacks stand still. */
#pragma once

#include "guest/linux/kernel.h"

/* It has no padding. */
struct vp_look {
    uint64_t switches, start_time;
    uint32_t state; /* the letter that ps shows; 0 if it has ended, or cannot be read */
    uint32_t on_cpu;
};

bool vp_waits_readable(const struct vp_kernel *kernel);

/* One read, if the kernel has a member for whether a task is on a CPU. */
struct vp_look vp_look_at(const struct vp_kernel *kernel, uint64_t task);
/* Has it stayed off the CPUs since that look? Unlike a look, it reads in an order that proves this. */
bool vp_has_stood_still(const struct vp_kernel *kernel, uint64_t task, const struct vp_look *look);

/* The latest of the clocks of the guest's scheduler; 0 if they are not known. */
uint64_t vp_scheduler_clock(const struct vp_kernel *kernel);
/* How long ago it last ran, by that clock; 0 if that is not known. */
uint64_t vp_time_waited(const struct vp_kernel *kernel, uint64_t task, uint64_t clock);
