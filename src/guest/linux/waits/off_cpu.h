/* off_cpu.h: the time in which a guest's tasks wait. Each task's time is cut into windows. It is looked at
 * once in each, at a random moment, and what it does then gets the whole window. That is unbiased whatever
 * their lengths, so they grow with the wait: a task that sleeps on costs one read in a few seconds. */
#pragma once

#include "guest/linux/waits/sleeper.h"

struct vp_off_cpu_tasks;

/* Borrows the sleepers. `period` is the usual time between two rounds. */
struct vp_off_cpu_tasks *vp_off_cpu_tasks_new(struct vp_sleepers *sleepers, uint64_t period, uint64_t since);
/* Does what is due, for a bounded time. Gives when it is to be called again. */
uint64_t vp_off_cpu_tasks_tend(struct vp_off_cpu_tasks *tasks, uint64_t now);
/* Counts no more time. Until the deadline, it reads again the stacks whose files have come. */
void vp_off_cpu_tasks_stop(struct vp_off_cpu_tasks *tasks, uint64_t deadline);
/* Emits the waits that are under way, and frees it. It reads nothing. */
void vp_off_cpu_tasks_finish(struct vp_off_cpu_tasks *tasks, uint64_t now);
