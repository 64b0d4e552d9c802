/* instruction.h: the A64 instructions that make calls, frames and stubs. All have four bytes. */
#pragma once

#include "base/cursor.h"

enum { VP_A64_SIZE = 4 };

#define VP_A64_NOP 0xd503201fu
#define VP_A64_SVC 0xd4000001u

static inline uint32_t vp_a64_at(const uint8_t *code, size_t index)
{
    return (uint32_t)vp_load(code + index * VP_A64_SIZE, VP_A64_SIZE);
}

static inline uint32_t vp_a64_field(uint32_t word, unsigned lowest, unsigned bits)
{
    return word >> lowest & ((1u << bits) - 1);
}

static inline int64_t vp_a64_signed(uint32_t word, unsigned lowest, unsigned bits)
{
    return vp_sign_extend(vp_a64_field(word, lowest, bits), bits);
}

/* A nop, a landing pad, or the signing or checking of a return address. */
static inline bool vp_a64_is_hint(uint32_t word)
{
    return (word & 0xfffff01f) == VP_A64_NOP;
}

enum vp_a64_flow {
    VP_A64_NEXT,
    VP_A64_JUMP, /* these three have a distance */
    VP_A64_BRANCH,
    VP_A64_CALL,
    VP_A64_JUMP_REGISTER, /* these three have a register */
    VP_A64_CALL_REGISTER,
    VP_A64_RETURN,
    VP_A64_TRAP,
};

struct vp_a64_step {
    enum vp_a64_flow flow;
    unsigned target;
    int64_t distance; /* from the instruction itself */
};

static inline struct vp_a64_step vp_a64_step_of(uint32_t word)
{
    if ((word & 0x7c000000) == 0x14000000)
        return (struct vp_a64_step){word >> 31 ? VP_A64_CALL : VP_A64_JUMP, 0,
                                    vp_a64_signed(word, 0, 26) * 4};
    if ((word & 0xff000000) == 0x54000000 || (word & 0x7e000000) == 0x34000000) /* b.cond, cbz */
        return (struct vp_a64_step){VP_A64_BRANCH, 0, vp_a64_signed(word, 5, 19) * 4};
    if ((word & 0x7e000000) == 0x36000000) /* tbz */
        return (struct vp_a64_step){VP_A64_BRANCH, 0, vp_a64_signed(word, 5, 14) * 4};
    if ((word & 0xfe1ff000) == 0xd61f0000) {
        static const uint8_t flows[] = {VP_A64_JUMP_REGISTER, VP_A64_CALL_REGISTER, VP_A64_RETURN};
        unsigned kind = vp_a64_field(word, 21, 3), target = vp_a64_field(word, 5, 5);
        /* retaa has 31 for the link register. */
        return (struct vp_a64_step){kind < sizeof flows ? flows[kind] : VP_A64_TRAP, target - (target == 31),
                                    0};
    }
    bool traps = word >> 16 == 0 || (word >> 24 == 0xd4 && (word & 0xffe0001f) != VP_A64_SVC);
    return (struct vp_a64_step){traps ? VP_A64_TRAP : VP_A64_NEXT, 0, 0};
}

static inline bool vp_a64_is_adrp(uint32_t word)
{
    return (word & 0x9f000000) == 0x90000000;
}

/* What an adrp at that address gives. */
static inline uint64_t vp_a64_page(uint32_t word, uint64_t address)
{
    return (address & ~UINT64_C(0xfff)) +
           (uint64_t)(vp_a64_signed(word, 5, 19) * 4 + vp_a64_field(word, 29, 2)) * 0x1000;
}

/* ldr Xt, [Xn, #offset] */
static inline bool vp_a64_is_load(uint32_t word)
{
    return (word & 0xffc00000) == 0xf9400000;
}

static inline uint32_t vp_a64_load_offset(uint32_t word)
{
    return vp_a64_field(word, 10, 12) * 8;
}
