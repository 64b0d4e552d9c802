/* census.h: one sample of each of a guest's tasks, whose weight is how long it has waited. */
#pragma once

#include "guest/linux/waits/sleeper.h"

struct vp_census;

/* Borrows the sleepers. */
struct vp_census *vp_census_new(struct vp_sleepers *sleepers);
/* Offers it a vCPU's snapshot, for the task that runs there. */
void vp_census_see(struct vp_census *census, const struct vp_moment *moment, uint64_t task_pointer);
/* Does what is due, for a bounded time. Gives when it is to be called again, or 0 once it has all. */
uint64_t vp_census_tend(struct vp_census *census, uint64_t now);
/* Emits the samples, and frees it. */
void vp_census_finish(struct vp_census *census, uint64_t now);
