/* frozen.h: a sample's user stacks, and all the mappings that they point into, kept until its files have come
 * from the guest's disks. The process may have gone by then. */
#pragma once

#include "guest/linux/instances.h"
#include "guest/linux/mapped.h"
#include "guest/linux/user_sample.h"
#include "process/walk.h"

/* Has `space` look up every region that a walk of the sample could come to. */
void vp_visit_regions(const struct vp_kernel *kernel, const struct vp_user_sample *sample,
                      struct vp_address_space *space);
/* Copies the sample, and adds a user to each region's file, and to `jit` unless that is NULL. */
struct vp_postponed *vp_freeze(const struct vp_user_sample *sample, const struct vp_region *regions,
                               size_t count, struct vp_jit *jit, struct vp_mapped_files *files,
                               struct vp_linux_instances *instances, struct vp_walker *walker);
