/* builder.h: writes capture programs. Each vp_step function appends steps, and returns an operand that
 * stands for a value which is known only when the program runs. For example, to copy a linked list:
 *
 *     struct vp_operand node = vp_step_variable(b, vp_step_load(b, space, vp_constant(head), 8));
 *     VP_REPEAT (b, 100) {
 *         vp_step_only_if(b, vp_nonzero(node));
 *         vp_step_copy(b, space, node, vp_constant(64));
 *         vp_step_set(b, node, vp_step_load(b, space, vp_plus(node, NEXT), 8));
 *     }
 *
 * An operand lasts until the end of the block that made it. One that is made from a variable by vp_plus
 * follows that variable. Do not leave a block with C's `break` or `return`. */
#pragma once

#include "capture/program.h"

enum { VP_MAX_BLOCK_DEPTH = 24 };

struct vp_builder {
    struct vp_capture_program *program;
    unsigned registers, depth;
    bool too_large;
    struct vp_block {
        unsigned first_step, registers, rounds;
        bool entered;
    } blocks[VP_MAX_BLOCK_DEPTH];
};

struct vp_builder vp_builder_on(struct vp_capture_program *program);
/* False if the program did not fit. It then copies nothing. */
bool vp_builder_finish(struct vp_builder *b);
/* The same for a process's program, which is put in *out. */
bool vp_builder_finish_process(struct vp_builder *b, struct vp_process_program *out);

/* A register plus a constant. */
struct vp_operand {
    uint8_t number;
    uint64_t constant;
};

static inline struct vp_operand vp_constant(uint64_t value)
{
    return (struct vp_operand){VP_IN_ZERO, value};
}

/* An input is a variable. */
static inline struct vp_operand vp_input(unsigned input)
{
    return (struct vp_operand){(uint8_t)input, 0};
}

static inline struct vp_operand vp_plus(struct vp_operand operand, int64_t constant)
{
    return (struct vp_operand){operand.number, operand.constant + (uint64_t)constant};
}

struct vp_operand vp_step_variable(struct vp_builder *b, struct vp_operand value);
void vp_step_set(struct vp_builder *b, struct vp_operand variable, struct vp_operand value);

/* Each of these returns a new variable. */
struct vp_operand vp_step_add(struct vp_builder *b, struct vp_operand left, struct vp_operand right);
struct vp_operand vp_step_subtract(struct vp_builder *b, struct vp_operand left, struct vp_operand right);
struct vp_operand vp_step_mask(struct vp_builder *b, struct vp_operand value, uint64_t mask);
struct vp_operand vp_step_load(struct vp_builder *b, struct vp_operand space, struct vp_operand address,
                               unsigned width);
/* These two return how many bytes were copied. The second skips pages that are not there. */
struct vp_operand vp_step_copy(struct vp_builder *b, struct vp_operand space, struct vp_operand address,
                               struct vp_operand length);
struct vp_operand vp_step_copy_sparse(struct vp_builder *b, struct vp_operand space,
                                      struct vp_operand address, struct vp_operand length);

/* Tells the snapshot's reader a value, at vp_note_address(number). */
void vp_step_note(struct vp_builder *b, unsigned number, struct vp_operand value);

struct vp_test {
    enum vp_capture_op skip_unless;
    struct vp_operand left, right;
};

static inline struct vp_test vp_equal(struct vp_operand left, struct vp_operand right)
{
    return (struct vp_test){VP_OP_SKIP_UNLESS_EQUAL, left, right};
}

static inline struct vp_test vp_differ(struct vp_operand left, struct vp_operand right)
{
    return (struct vp_test){VP_OP_SKIP_UNLESS_DIFFERENT, left, right};
}

static inline struct vp_test vp_below(struct vp_operand left, struct vp_operand right)
{
    return (struct vp_test){VP_OP_SKIP_UNLESS_BELOW, left, right};
}

#define vp_zero(value) vp_equal(value, vp_constant(0))
#define vp_nonzero(value) vp_differ(value, vp_constant(0))
/* Is `value` one of the `size` addresses from `start` on? */
#define vp_within(b, value, start, size) vp_below(vp_step_subtract(b, value, start), size)
/* Of the flags in `mask`, are just those in `wanted` set? */
#define vp_flags_are(b, mask, wanted)                                                                        \
    vp_equal(vp_step_mask(b, vp_input(VP_IN_FLAGS), mask), vp_constant(wanted))

/* The steps written in the braces after these run once, once if the test holds, or `rounds` times. */
#define VP_BLOCK(b) for (vp_block_begin(b, 1); vp_block_next(b);)
#define VP_IF(b, test) for (vp_block_begin(b, 1), vp_step_only_if(b, test); vp_block_next(b);)
#define VP_REPEAT(b, rounds) for (vp_block_begin(b, rounds); vp_block_next(b);)
void vp_block_begin(struct vp_builder *b, unsigned rounds);
bool vp_block_next(struct vp_builder *b);

/* Leaves the innermost block, or the program, unless the test holds. */
void vp_step_only_if(struct vp_builder *b, struct vp_test test);
/* Names the innermost block, so that steps in the blocks within it can leave it. */
unsigned vp_this_block(const struct vp_builder *b);
void vp_step_leave(struct vp_builder *b, unsigned block);
