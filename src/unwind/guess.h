/* guess.h: steps out of code that has no table, which the stack has to bear out: by a rule that is derived
 * from the code, by the frame pointer, or by a return address where the call left it. */
#pragma once

#include "unwind/step.h"

struct vp_doubts {
    /* The first steps out of code that may lack a frame, each as the depth before it; 0 if there was none. */
    size_t by_frame_pointer, by_link_register;
    size_t presumed[VP_CONVINCING_DEPTH]; /* the same for the last steps by presumed rules, in no order */
    bool ends_at_zero;                    /* which a wrong walk finds as easily as a right one */
    bool sp_is_low; /* the last step gave only the least that the caller's stack pointer can be */
};

bool vp_step_without_rule(const struct vp_unwind_input *input, const struct vp_registers *registers,
                          bool interrupted, struct vp_trace *trace, struct vp_registers *caller,
                          struct vp_doubts *doubts);
/* As vp_step_by_rule, but it must lead to a return address. The rule does not last beyond this. */
enum vp_stack_end vp_step_by_derived_rule(const struct vp_unwind_input *input, const struct vp_rule *rule,
                                          const struct vp_registers *registers, size_t depth,
                                          struct vp_registers *caller, struct vp_doubts *doubts);
/* Corrects a stack pointer that may be too low, if the rule needs it. The rule does not last beyond this. */
bool vp_find_stack_pointer(const struct vp_unwind_input *input, const struct vp_rule *rule,
                           struct vp_registers *registers);
/* Cuts the trace back to a doubtful step that the rest of the walk did not bear out. */
void vp_settle_doubts(const struct vp_doubts *doubts, struct vp_trace *trace);
