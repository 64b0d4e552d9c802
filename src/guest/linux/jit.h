/* jit.h: names for generated code, from the perf maps in a guest's page cache. All zero is empty. */
#pragma once

#include "guest/linux/task.h"
#include "object/perfmap.h"

struct vp_jit_maps {
    VP_VEC(struct vp_jit_map *) all;
};

/* The task's map, brought up to date; NULL if it has none, or not all of it can be read. It and its names
 * are valid until the next call of any of these. */
const struct vp_perfmap *vp_jit_map_of(struct vp_jit_maps *maps, const struct vp_kernel *kernel,
                                       const struct vp_guest_task *task, uint64_t time);
void vp_jit_maps_free(struct vp_jit_maps *maps);
