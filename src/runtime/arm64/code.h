/* code.h: follows generated arm64 code, which has no unwind tables, to see what it is about to do with its
 * frame and its link register. */
#pragma once

#include "runtime/sample.h"
#include "unwind/arm64/effects.h"
#include "unwind/arm64/instruction.h"
#include "unwind/arm64/registers.h"

enum { VP_A64_LINE = 64 };

/* Set `memory`, and leave the rest zero. */
struct vp_a64_code {
    struct vp_memory *memory;
    uint64_t line_address;
    uint8_t line[VP_A64_LINE];
};

/* 0, which is a trap, if it cannot be read. */
uint32_t vp_a64_fetch(struct vp_a64_code *code, uint64_t address);

static inline bool vp_a64_calls(struct vp_a64_step step)
{
    return step.flow == VP_A64_CALL || step.flow == VP_A64_CALL_REGISTER;
}

bool vp_a64_follows_call(struct vp_a64_code *code, uint64_t address);
/* Where the jump or the call at that address leads; 0 if that is not a constant. */
uint64_t vp_a64_destination(struct vp_a64_code *code, uint64_t address);
/* The address of the first instruction from there on that may not lead to the next. An emulator's block ends
 * there. */
uint64_t vp_a64_block_end(struct vp_a64_code *code, uint64_t address);

/* Does the register still hold what it did at the start? */
static inline bool vp_a64_keeps(const struct vp_effects *effects, unsigned number)
{
    return vp_value_is_first(effects->of[number], number);
}

/* One way through the code, up to the instruction `at`. */
struct vp_a64_path {
    uint64_t at;
    struct vp_effects effects;
};

enum vp_a64_verdict { VP_A64_GO_ON, VP_A64_DROP_PATH, VP_A64_DONE };

/* Shows `visit` each instruction before it takes effect, on one path after another. The side of a branch that
 * is not taken comes first. The jump of a switch ends a path unseen. False unless `visit` said that it was
 * done. */
bool vp_a64_follow(struct vp_a64_code *code, uint64_t start,
                   enum vp_a64_verdict (*visit)(void *context, const struct vp_a64_path *path, uint32_t word),
                   void *context);

/* Turns a path's effects into numbers. */
struct vp_a64_origin {
    const struct vp_registers *registers; /* at its start */
    struct vp_memory *memory;
    bool ran_out; /* a slot was not in the copy of the stack */
};

/* These give 0 if it is not known. */
uint64_t vp_a64_number(struct vp_a64_origin *origin, struct vp_value value);
/* What a slot of the stack holds after those effects. */
uint64_t vp_a64_slot(struct vp_a64_origin *origin, const struct vp_effects *effects, uint64_t address);
