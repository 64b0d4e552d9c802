/* sample.h: one stack, as a runtime sees it and adds to it. */
#pragma once

#include "base/registers.h"
#include "runtime/functions.h"
#include "runtime/memory.h"
#include "unwind/arch.h"

enum { VP_MAX_RUNTIME_FRAMES = 32768 };

struct vp_native_frame {
    struct vp_frame frame; /* one that is in no file has only its address */
    uint64_t address;      /* in memory; for a caller, the return address less one */
    const struct vp_registers *registers;
    bool own; /* it is in the runtime's file */
    enum vp_fate {
        VP_KEPT,
        VP_HIDDEN,   /* it is the interpreter's own, and gets VP_FRAME_DISPATCH */
        VP_REPLACED, /* by the frames that were added to it */
    } fate;
};

struct vp_added_frame {
    size_t native;
    struct vp_frame frame;
};

struct vp_runtime_sample {
    struct vp_memory memory;
    struct vp_functions *functions;
    /* Live memory is from `read_time` on, and no later than about `now`. All may be 0 if nothing changes. */
    uint64_t time, read_time, now;
    bool pc_lags;     /* see vp_unwind_input */
    bool in_own_file; /* of the frame that `step` is offered */
    bool lacks_copy;  /* a runtime that can do without sets it, to have its capture program given again */

    struct vp_native_frame *native; /* leaf first */
    size_t depth;
    bool whole; /* they reach the root */
    VP_VEC(struct vp_added_frame) added;
};

/* Adds a function that ran in the native frame of that number, or beyond the last if the number is `depth`.
 * Add them leaf first. NULL stands for a function that is gone, and a line of 0 for one that is not known. */
void vp_add_function(struct vp_runtime_sample *sample, size_t native, const struct vp_function *function,
                     uint32_t line, bool compiled);
/* Names a native frame that is in no file, such as a stub's. The name must last as a function does. */
void vp_name_stub(struct vp_native_frame *native, const char *name, uint64_t start);
/* The number of the native frame whose part of the stack holds the address, from number `first` on. It is
 * `depth` if that lies beyond a stack that is not whole, and SIZE_MAX if it lies in none. */
size_t vp_native_frame_at(const struct vp_runtime_sample *sample, size_t first, uint64_t address);
/* Hides the runtime's own frames, from the leaf to where its outermost function ran. `stays` is asked about
 * those that have a symbol, and may be NULL. */
void vp_hide_own_frames(struct vp_runtime_sample *sample, bool (*stays)(const char *symbol));

uint64_t vp_native_sp(const struct vp_native_frame *native);
/* A return address without the signature that its top bits may hold. */
uint64_t vp_bare_return_address(struct vp_memory *memory, const struct vp_arch *arch, uint64_t address);

static inline uint64_t vp_register_or_zero(const struct vp_registers *registers, unsigned number)
{
    return vp_register_known(registers, number) ? registers->value[number] : 0;
}
