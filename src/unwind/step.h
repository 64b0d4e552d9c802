/* step.h: one step from a frame to its caller, by a rule. */
#pragma once

#include "unwind/expression.h"
#include "unwind/trace.h"

/* What a step gives when the walk can go on. */
#define VP_STEPPED VP_END_COMPLETE

enum { VP_CONVINCING_DEPTH = 4 }; /* a walk from a wrong start seldom gets further */

enum vp_stack_end vp_step_by_rule(const struct vp_expression_frame *frame, const struct vp_rule *rule,
                                  struct vp_registers *caller);
const struct vp_rule *vp_rule_for(const struct vp_unwind_input *input, uint64_t pc, bool interrupted,
                                  enum vp_stack_end *why);
enum vp_stack_end vp_frame_address(const struct vp_expression_frame *frame, const struct vp_rule *rule,
                                   uint64_t *cfa);
enum vp_call vp_call_before(const struct vp_unwind_input *input, const struct vp_arch *arch,
                            uint64_t return_address, uint64_t *target);
uint64_t vp_without_signature(const struct vp_unwind_input *input, const struct vp_arch *arch,
                              uint64_t address);
