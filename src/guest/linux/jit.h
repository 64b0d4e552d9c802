/* jit.h: what is known of the code that a guest's processes generate: its names, from the perf maps in the
 * page cache, and whether it keeps frame pointers. All zero is empty. */
#pragma once

#include "guest/linux/task.h"
#include "object/perfmap.h"

struct vp_jit_maps {
    VP_VEC(struct vp_jit_map *) all;
};

/* That of the task's process, brought up to date. It and its names are valid until the next call. */
struct vp_jit_map *vp_jit_map_of(struct vp_jit_maps *maps, const struct vp_kernel *kernel,
                                 const struct vp_guest_task *task, uint64_t time);
void vp_jit_maps_free(struct vp_jit_maps *maps);

/* False also while the map has not been read to its end. */
bool vp_jit_map_find(struct vp_jit_map *map, uint64_t address, struct vp_perfmap_entry *out);
/* Was it started with the JVM's option for that? `space` is the process's. */
bool vp_jit_map_keeps_frame_pointers(struct vp_jit_map *map, const struct vp_guest_task *task,
                                     const struct vp_space *space);
