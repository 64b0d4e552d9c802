/* steps.h: what the unwinder's files share. */
#pragma once

#include "unwind/expression.h"
#include "unwind/unwind.h"

/* What a step gives when the walk can go on. */
#define VP_STEPPED VP_END_COMPLETE

enum { VP_CONVINCING_DEPTH = 4 }; /* a walk from a wrong start seldom gets further */

/* unwind.c: the walk, and steps by a rule. */

/* `start` may differ from the input's registers. */
void vp_unwind_from(const struct vp_unwind_input *input, const struct vp_registers *start,
                    struct vp_trace *trace);
const struct vp_rule *vp_rule_for(const struct vp_unwind_input *input, uint64_t pc, bool interrupted,
                                  enum vp_stack_end *why);
enum vp_stack_end vp_frame_address(const struct vp_expression_frame *frame, const struct vp_rule *rule,
                                   uint64_t *cfa);
enum vp_call vp_call_before(const struct vp_unwind_input *input, const struct vp_arch *arch,
                            uint64_t return_address, uint64_t *target);
uint64_t vp_without_signature(const struct vp_unwind_input *input, const struct vp_arch *arch,
                              uint64_t address);

/* guess.c: steps out of code that has no rule. */

struct vp_doubts {
    /* The first steps out of code that may lack a frame, each as the depth before it; 0 if there was none. */
    size_t by_frame_pointer, by_top_of_stack;
    bool ends_at_zero; /* which a wrong walk finds as easily as a right one */
    bool sp_is_low;    /* the last step gave only the least that the caller's stack pointer can be */
};

bool vp_step_without_rule(const struct vp_unwind_input *input, const struct vp_registers *registers,
                          bool interrupted, struct vp_trace *trace, struct vp_registers *caller,
                          struct vp_doubts *doubts);
/* Corrects a stack pointer that may be too low, if the rule needs it. The rule does not last beyond this. */
bool vp_find_stack_pointer(const struct vp_unwind_input *input, const struct vp_rule *rule,
                           struct vp_registers *registers);
/* Cuts the trace back to a doubtful step that the rest of the walk did not bear out. */
void vp_settle_doubts(const struct vp_doubts *doubts, struct vp_trace *trace);

/* block.c: for a pc that lags. */

void vp_unwind_from_block(const struct vp_unwind_input *input, struct vp_trace *trace);
