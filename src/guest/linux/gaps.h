/* gaps.h: fills the gaps in what a kernel says of itself while it is being sampled, by derivation and from
 * files that describe it. */
#pragma once

#include "guest/linux/kernel.h"
#include "guest/wishes.h"

struct vp_gaps;

/* NULL if the kernel has none. Otherwise it takes over the symbols of `found`, and has made a first attempt.
 * `wishes` may be NULL. */
struct vp_gaps *vp_gaps_new(struct vp_kernel *kernel, struct vp_discovery *found, struct vp_wishes *wishes);
void vp_gaps_free(struct vp_gaps *gaps);

/* Call it for each sample that shows the kernel. It seldom does anything. Tells whether the kernel's
 * addresses or layout have changed. */
bool vp_gaps_tend(struct vp_gaps *gaps, bool in_user_mode);
/* Have all ways failed to give the tasks or their programs? */
bool vp_gaps_remain(const struct vp_gaps *gaps);
