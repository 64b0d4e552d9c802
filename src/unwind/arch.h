/* arch.h: all that the unwinder needs to know of an architecture. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/registers.h"

enum { VP_CALL_BYTES = 8, VP_HALT_BYTES = 8 };

enum vp_call { VP_CALL_NONE, VP_CALL_INDIRECT, VP_CALL_DIRECT };

struct vp_arch {
    unsigned word;       /* bytes */
    unsigned sp, fp, pc; /* DWARF numbers */
    uint32_t preserved;  /* the registers that a callee saves */
    /* Do these bytes, which end at a supposed return address, end in a call? A direct call's target is
     * that address plus *displacement. */
    enum vp_call (*call_before)(const uint8_t code[VP_CALL_BYTES], int64_t *displacement);
    /* Do these first bytes of a function save the frame pointer and set it? */
    bool (*makes_frame)(const uint8_t *code, size_t count);
    bool (*is_return)(uint8_t opcode);
    /* Does a CPU wait for an interrupt, if its pc is in the middle of these bytes? */
    bool (*follows_halt)(const uint8_t around_pc[VP_HALT_BYTES]);
};

extern const struct vp_arch vp_arch_x86_64, vp_arch_i386;

/* NULL for VP_ABI_NONE and for unknown numbers. */
static inline const struct vp_arch *vp_arch_of(uint32_t abi)
{
    return abi == VP_ABI_X86_64 ? &vp_arch_x86_64 : abi == VP_ABI_I386 ? &vp_arch_i386 : NULL;
}
