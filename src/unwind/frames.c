#include "unwind/frames.h"

#include "unwind/guess.h"

enum { MAX_SIGNAL_FRAME = 1 << 14 };

/* Tells a stack that is merely longer than its copy from one that lies elsewhere. */
static enum vp_stack_end why_unreadable(const struct vp_stack_window *stack, uint64_t sp)
{
    for (; stack; stack = stack->next)
        if (sp - stack->address <= stack->length + MAX_SIGNAL_FRAME)
            return VP_END_COPY_TOO_SHORT;
    return VP_END_OTHER_STACK;
}

/* With a lagging pc, the walk may have started from the wrong place. */
static bool is_borne_out(const struct vp_unwind_input *input, const struct vp_trace *trace)
{
    return !input->pc_lags || trace->depth >= VP_CONVINCING_DEPTH;
}

static void walk_frames(const struct vp_unwind_input *input, const struct vp_registers *start,
                        struct vp_trace *trace, struct vp_doubts *doubts)
{
    const struct vp_arch *arch = vp_arch_of(start->abi);
    struct vp_registers frames[2] = {*start};
    bool interrupted = true;
    enum vp_found_by found = VP_FOUND_BY_RULE;
    const struct vp_rule *rule = NULL;
    uint64_t entered_at = 0; /* the stack pointer, where the walk may last have changed stacks */
    for (trace->depth = 0; trace->depth < VP_MAX_DEPTH;) {
        struct vp_registers *registers = &frames[trace->depth % 2], *caller = &frames[1 - trace->depth % 2];
        uint64_t address = registers->value[arch->pc] - !interrupted;
        enum vp_stack_end why = VP_END_NO_UNWIND_INFO;
        /* A link register is saved at a frame's near end, so a large frame can step far past the copy. */
        if (interrupted || found == VP_FOUND_BY_GUESS || !vp_has_link_register(arch))
            entered_at = registers->value[arch->sp];
        if (trace->registers)
            trace->registers[trace->depth] = *registers;
        if (input->code->step &&
            input->code->step(input->context, registers, interrupted, caller, &trace->end)) {
            trace->address[trace->depth] = address;
            trace->found[trace->depth++] = (uint8_t)found;
            if (trace->end != VP_STEPPED || caller->value[arch->pc] == 0)
                return;
            caller->value[arch->pc] = vp_without_signature(input, arch, caller->value[arch->pc]);
            rule = NULL;
            found = VP_FOUND_BY_RULE;
            interrupted = doubts->sp_is_low = false;
            continue;
        }
        bool recurses = rule && !interrupted && address == trace->address[trace->depth - 1];
        if (!recurses)
            rule = vp_rule_for(input, registers->value[arch->pc], interrupted, &why);
        trace->end = why;
        if (!rule && why == VP_END_NO_MAPPING && trace->depth > 0)
            return;
        /* A handler "returns" to the very start of the signal trampoline, and a coroutine to that of its exit
         * code: no call comes before either. */
        uint64_t pc = registers->value[arch->pc], target;
        bool planted = !rule && !interrupted && found == VP_FOUND_BY_RULE && is_borne_out(input, trace) &&
                       vp_call_before(input, arch, pc, &target) == VP_CALL_NONE;
        if (planted)
            trace->end = why = VP_END_COMPLETE;
        trace->address[trace->depth] = planted || (rule && rule->signal_frame) ? pc : address;
        trace->found[trace->depth++] = (uint8_t)found;
        if (rule && doubts->sp_is_low) {
            bool is_found = vp_find_stack_pointer(input, rule, registers);
            trace->end = VP_END_NO_FRAME_POINTER;
            if (!is_found || !(rule = vp_rule_for(input, pc, interrupted, &why)))
                return;
        }
        if (rule && rule->origin != VP_RULE_GIVEN) {
            enum vp_stack_end end =
                vp_step_by_derived_rule(input, rule, registers, trace->depth, caller, doubts);
            rule = NULL;
            if (end == VP_STEPPED) {
                found = VP_FOUND_BY_CODE;
                interrupted = doubts->sp_is_low = false;
                continue;
            }
            trace->end = end == VP_END_COPY_TOO_SHORT ? why_unreadable(input->stack, entered_at) : why;
            if (end == VP_END_COPY_TOO_SHORT)
                return;
        }
        if (rule) {
            doubts->sp_is_low = false;
            struct vp_expression_frame frame = {arch, registers, input->stack};
            trace->end = rule->outermost ? VP_END_COMPLETE : vp_step_by_rule(&frame, rule, caller);
            if (trace->end != VP_STEPPED && rule->switches_stacks)
                trace->end = VP_END_OTHER_STACK;
            else if (trace->end == VP_END_COPY_TOO_SHORT && trace->depth > 1)
                trace->end = why_unreadable(input->stack, entered_at);
            /* A coroutine's first function is often given 0 to return to. With a lagging pc, an early 0 more
             * likely means that the rule does not fit the registers. */
            if (rule->outermost || trace->end != VP_STEPPED)
                return;
            doubts->ends_at_zero =
                caller->value[arch->pc] == 0 && !rule->signal_frame && is_borne_out(input, trace);
            if (doubts->ends_at_zero)
                return;
            if (arch->address_widths[0])
                caller->value[arch->pc] = vp_without_signature(input, arch, caller->value[arch->pc]);
        } else if (why == VP_END_COMPLETE || why == VP_END_NO_FRAME_POINTER ||
                   !vp_step_without_rule(input, registers, interrupted, trace, caller, doubts)) {
            return;
        }
        interrupted = rule && rule->signal_frame;
        found = !rule || rule->switches_stacks ? VP_FOUND_BY_GUESS : VP_FOUND_BY_RULE;
    }
    trace->end = VP_END_TOO_DEEP;
}

void vp_unwind_from(const struct vp_unwind_input *input, const struct vp_registers *start,
                    struct vp_trace *trace)
{
    struct vp_doubts doubts = {0};
    walk_frames(input, start, trace, &doubts);
    vp_settle_doubts(&doubts, trace);
}
