/* pieces.h: parts of capture programs that any system may use. */
#pragma once

#include "capture/builder.h"

enum { VP_MAX_COPIED_STACK = 4 << 20, VP_GUESSED_STACK = 32768 };

/* How much of a user's stack to copy. All zero copies none. */
struct vp_stack_limits {
    uint32_t most;  /* bytes of a stack whose end is known, */
    uint32_t guess; /* and of one whose end is not */
    uint32_t below; /* bytes under the stack pointer, for an unwinder whose pc lags */
};

/* For the user's choice of a size, or 0 for whole stacks. */
static inline struct vp_stack_limits vp_stack_limits(uint32_t size, uint32_t below)
{
    return (struct vp_stack_limits){size ? size : VP_MAX_COPIED_STACK, size ? size : VP_GUESSED_STACK, below};
}

/* Copies a stack from `sp` up to `end`, without the pages that a large frame has never touched. */
void vp_write_stack(struct vp_builder *b, const struct vp_stack_limits *limits, struct vp_operand space,
                    struct vp_operand sp, struct vp_operand end);
/* The same where the end is not known: the copy stops at the first page that is missing. */
void vp_write_endless_stack(struct vp_builder *b, const struct vp_stack_limits *limits,
                            struct vp_operand space, struct vp_operand sp);

/* Sets VP_VCPU_USER by the pc alone, for a 64-bit system whose kernel has the upper half of the addresses. */
void vp_write_mode_by_address(struct vp_builder *b);
/* Leaves the block unless the vCPU's memory can be read, and stands still meanwhile. */
void vp_write_only_if_held(struct vp_builder *b);
/* All that can be done for a vCPU of an unknown system: copies the stack that it is on. */
void vp_write_current_stack(struct vp_builder *b, const struct vp_stack_limits *limits);
