/* expression.h: the DWARF expressions that unwind tables use for PLTs, signal frames and realigned stacks. */
#pragma once

#include "base/stack_end.h"
#include "unwind/arch.h"
#include "unwind/stack.h"

struct vp_expression_frame {
    const struct vp_arch *arch;
    const struct vp_registers *registers;
    const struct vp_stack_window *stack;
};

/* `initial`, unless NULL, is pushed first. Gives VP_END_COMPLETE and *result, or why there is none. */
enum vp_stack_end vp_expression_evaluate(const struct vp_expression_frame *frame, const uint8_t *code,
                                         size_t length, const uint64_t *initial, uint64_t *result);
