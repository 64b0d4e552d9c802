/* stack.h: call graphs in Xen, which has no unwind tables: by frame pointers if it was built with them, and
 * else by scanning its stack, which gives guesses. */
#pragma once

#include "guest/space.h"
#include "object/xen/image.h"
#include "unwind/unwind.h"

struct vp_xen_walk {
    const struct vp_hypervisor_image *names;
    const struct vp_space *space; /* for its code, which it patches as it boots */
    const struct vp_stack_window *stack;
    uint64_t end; /* of the frames: the registers of the domain lie here */
    bool frame_pointers;
};

bool vp_xen_has_frame_pointers(const struct vp_hypervisor_image *names, const struct vp_space *space);
/* Appends at least one frame, leaf first. */
enum vp_stack_end vp_xen_unwind(const struct vp_xen_walk *walk, const struct vp_registers *registers,
                                vp_frames *frames);
