/* walk.h: turns registers and a copied stack into named frames, in any address space that can say what
 * is mapped where: a host's process, a guest's, or a bare-metal program. */
#pragma once

#include "base/memory.h"
#include "object/object.h"
#include "unwind/unwind.h"

struct vp_location {
    struct vp_object *object; /* the file mapped there, if any, */
    uint64_t offset;          /* and the offset in it */
    struct vp_frame frame;    /* if not: its image, symbol, symbol_offset, flags and unnamed */
    bool lacks_frame_pointer; /* it is known to use that register for other things */
    bool may_lack_frame;      /* it is generated, and is not known to keep a frame pointer */
};

struct vp_walk {
    /* Fills a zeroed *out. False if nothing executable is there; out->frame.unnamed may then give a
     * better reason than "no mapping". */
    bool (*locate)(void *context, uint64_t address, struct vp_location *out);
    void *context;
    uint32_t machine;
    uint8_t mode;
    bool pc_lags;
    struct vp_trace *scratch;
};

/* Appends one frame. */
void vp_walk_leaf(const struct vp_walk *walk, uint64_t address, vp_frames *frames);
/* Appends at least one frame, leaf first. */
enum vp_stack_end vp_walk_stack(const struct vp_walk *walk, const struct vp_registers *registers,
                                const struct vp_stack_window *stack, vp_frames *frames);
