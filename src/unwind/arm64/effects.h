/* effects.h: what a run of instructions does to the registers and the stack, in terms of the registers at its
 * start. It follows just what a function does to make its frame and to leave it. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { VP_A64_REGISTERS = 32, VP_A64_ZERO = VP_A64_REGISTERS, VP_A64_MAX_STORES = 24 };

struct vp_a64_value {
    /* `base` plus `offset`, or the word that was at that address. */
    enum { VP_A64_UNKNOWN, VP_A64_SUM, VP_A64_LOADED } kind : 8;
    unsigned base : 8; /* a register as it was at the start, or VP_A64_ZERO */
    int32_t offset;
};

struct vp_a64_effects {
    struct vp_a64_value of[VP_A64_REGISTERS];
    struct vp_a64_store {
        struct vp_a64_value place, value;
    } stores[VP_A64_MAX_STORES]; /* of the registers that a callee saves, and of the link register */
    size_t store_count;
};

void vp_a64_start(struct vp_a64_effects *effects);
void vp_a64_apply(struct vp_a64_effects *effects, uint32_t word);
