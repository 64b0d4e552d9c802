#include "unwind/guess.h"

#include "base/memory.h"

enum {
    MAX_FRAME_SIZE = 1 << 23,    /* of a frame found by its frame pointer */
    MAX_CHECKED_FRAME = 1 << 14, /* of one that is searched for return addresses */
};

static bool is_return_address(const struct vp_unwind_input *input, const struct vp_arch *arch,
                              uint64_t address)
{
    enum vp_stack_end why = VP_END_COMPLETE;
    const struct vp_rule *rule = vp_rule_for(input, address, false, &why);
    if (rule && (rule->signal_frame || rule->origin != VP_RULE_GIVEN)) /* those have seen the call */
        return true;
    uint64_t target;
    return (rule || why != VP_END_NO_MAPPING) &&
           vp_call_before(input, arch, address, &target) != VP_CALL_NONE;
}

static bool read_address(const struct vp_unwind_input *input, const struct vp_arch *arch, uint64_t slot,
                         uint64_t *out)
{
    if (!vp_stack_read(input->stack, slot, arch->word, out))
        return false;
    *out = vp_without_signature(input, arch, *out);
    return true;
}

static bool step_by_frame_pointer(const struct vp_unwind_input *input, const struct vp_arch *arch,
                                  const struct vp_registers *registers, struct vp_registers *caller)
{
    uint64_t fp = registers->value[arch->fp], saved_fp, return_address;
    if (!vp_register_known(registers, arch->fp) || fp % arch->word != 0 ||
        fp - registers->value[arch->sp] > MAX_FRAME_SIZE ||
        !vp_stack_read(input->stack, fp, arch->word, &saved_fp) ||
        !read_address(input, arch, fp + arch->word, &return_address) ||
        !is_return_address(input, arch, return_address))
        return false;
    *caller = (struct vp_registers){.abi = registers->abi};
    vp_register_set(caller, arch->fp, saved_fp);
    vp_register_set(caller, arch->sp, fp + (uint64_t)2 * arch->word);
    vp_register_set(caller, arch->pc, return_address);
    return true;
}

/* Could the frame pointer be that of the code which returns to `caller`, or of the function there? A stale
 * return address within such a frame would pass for a live one. */
static bool may_have_frame(const struct vp_unwind_input *input, const struct vp_arch *arch,
                           const struct vp_registers *caller)
{
    enum vp_stack_end why;
    uint64_t cfa = 0, lowest = caller->value[arch->sp] - (uint64_t)2 * arch->word;
    const struct vp_rule *rule =
        input->code->rule_at(input->context, caller->value[arch->pc] - 1, true, &why);
    return !rule ||
           vp_frame_address(&(struct vp_expression_frame){arch, caller, input->stack}, rule, &cfa) !=
               VP_STEPPED ||
           caller->value[arch->fp] - lowest < cfa - lowest;
}

/* The link register is stale only once the function has made a call, and then points into that function. */
static bool step_by_link_register(const struct vp_unwind_input *input, const struct vp_arch *arch,
                                  const struct vp_registers *registers, struct vp_registers *caller)
{
    uint64_t link = vp_without_signature(input, arch, registers->value[arch->link]), saved = 0, target = 0;
    read_address(input, arch, registers->value[arch->fp] + arch->word, &saved);
    if (!vp_register_known(registers, arch->link) || link == saved || !is_return_address(input, arch, link))
        return false;
    *caller = *registers;
    caller->known &= arch->preserved | UINT64_C(1) << arch->sp;
    vp_register_set(caller, arch->pc, link);
    uint64_t own = input->code->function_start(input->context, registers->value[arch->pc]);
    enum vp_stack_end why;
    if (vp_call_before(input, arch, link, &target) == VP_CALL_DIRECT && target == own)
        return true;
    return own ? own != input->code->function_start(input->context, link - 1)
               : input->code->function_start(input->context, link - 1) ||
                     vp_rule_for(input, link, false, &why);
}

/* Code with no tables that has made no frame, or not yet: the return address is on top of the stack, or
 * under the frame pointer that was just pushed. It must follow a call that can have led here. */
static bool step_without_frame(const struct vp_unwind_input *input, const struct vp_arch *arch,
                               const struct vp_registers *registers, struct vp_registers *caller)
{
    if (vp_has_link_register(arch))
        return step_by_link_register(input, arch, registers, caller);
    uint64_t sp = registers->value[arch->sp], top = 0, target = 0;
    if (!vp_register_known(registers, arch->fp) || !vp_stack_read(input->stack, sp, arch->word, &top))
        return false;
    if (top == registers->value[arch->fp] && !vp_stack_read(input->stack, sp += arch->word, arch->word, &top))
        return false;
    if (!is_return_address(input, arch, top))
        return false;
    *caller = *registers;
    caller->known &= arch->preserved;
    vp_register_set(caller, arch->sp, sp + arch->word);
    vp_register_set(caller, arch->pc, top);
    if (vp_call_before(input, arch, top, &target) == VP_CALL_DIRECT &&
        target == input->code->function_start(input->context, registers->value[arch->pc]))
        return true;
    return !may_have_frame(input, arch, caller);
}

/* Code that leaves the frame pointer alone has that of an outer function, and following it would skip the
 * callers in between. Their return addresses would lie below it. So may a stale one, which costs the rest of
 * the stack. */
static bool may_skip_callers(const struct vp_unwind_input *input, const struct vp_arch *arch,
                             const struct vp_registers *registers)
{
    uint64_t sp = registers->value[arch->sp], fp = registers->value[arch->fp], word;
    if (fp - sp > MAX_CHECKED_FRAME)
        return true;
    for (uint64_t slot = sp; slot < fp; slot += arch->word)
        if (!read_address(input, arch, slot, &word) || is_return_address(input, arch, word))
            return true;
    return false;
}

static bool step_in_doubt(const struct vp_unwind_input *input, const struct vp_registers *registers,
                          bool interrupted, size_t depth, struct vp_registers *caller,
                          struct vp_doubts *doubts)
{
    const struct vp_arch *arch = vp_arch_of(registers->abi);
    uint64_t target = 0;
    if (interrupted && step_without_frame(input, arch, registers, caller)) {
        enum vp_call call = vp_call_before(input, arch, caller->value[arch->pc], &target);
        /* On top of the stack, a stale return address can lead to the root as well as a live one. */
        if (call == VP_CALL_INDIRECT && vp_has_link_register(arch)) {
            doubts->by_link_register = doubts->by_link_register ? doubts->by_link_register : depth;
            return true;
        }
        if (call == VP_CALL_DIRECT &&
            target == input->code->function_start(input->context, registers->value[arch->pc]))
            return true;
    }
    if (!step_by_frame_pointer(input, arch, registers, caller) || may_skip_callers(input, arch, registers))
        return false;
    doubts->by_frame_pointer = doubts->by_frame_pointer ? doubts->by_frame_pointer : depth;
    return true;
}

bool vp_step_without_rule(const struct vp_unwind_input *input, const struct vp_registers *registers,
                          bool interrupted, struct vp_trace *trace, struct vp_registers *caller,
                          struct vp_doubts *doubts)
{
    const struct vp_arch *arch = vp_arch_of(registers->abi);
    if (!vp_register_known(registers, arch->fp) &&
        !(vp_has_link_register(arch) && vp_register_known(registers, arch->link)))
        return false;
    /* Where a call pushes nothing, a function saves the two registers anywhere in its frame. */
    doubts->sp_is_low = vp_has_link_register(arch);
    if (input->code->may_lack_frame &&
        input->code->may_lack_frame(input->context, trace->address[trace->depth - 1], &trace->end))
        return step_in_doubt(input, registers, interrupted, trace->depth, caller, doubts);
    return (interrupted && step_without_frame(input, arch, registers, caller)) ||
           step_by_frame_pointer(input, arch, registers, caller);
}

enum vp_stack_end vp_step_by_derived_rule(const struct vp_unwind_input *input, const struct vp_rule *rule,
                                          const struct vp_registers *registers, size_t depth,
                                          struct vp_registers *caller, struct vp_doubts *doubts)
{
    const struct vp_arch *arch = vp_arch_of(registers->abi);
    bool is_presumed = rule->origin == VP_RULE_PRESUMED;
    enum vp_stack_end end =
        vp_step_by_rule(&(struct vp_expression_frame){arch, registers, input->stack}, rule, caller);
    if (end != VP_STEPPED)
        return end;
    caller->value[arch->pc] = vp_without_signature(input, arch, caller->value[arch->pc]);
    if (!is_return_address(input, arch, caller->value[arch->pc]))
        return VP_END_BAD_FRAME;
    if (is_presumed)
        doubts->presumed[depth % VP_CONVINCING_DEPTH] = depth;
    return VP_STEPPED;
}

/* The function's own frame pointer tells where its frame is. It may be an outer function's, though, and then
 * the function's return address lies below it. */
bool vp_find_stack_pointer(const struct vp_unwind_input *input, const struct vp_rule *rule,
                           struct vp_registers *registers)
{
    const struct vp_arch *arch = vp_arch_of(registers->abi);
    if (rule->outermost || (rule->cfa.how == VP_RECOVER_IS_OFFSET && rule->cfa.number != arch->sp))
        return true;
    const struct vp_saved *fp = vp_rule_saved(rule, arch->fp);
    if (!fp || fp->how != VP_RECOVER_AT_OFFSET || rule->cfa.how != VP_RECOVER_IS_OFFSET || rule->signal_frame)
        return false;
    uint64_t sp = registers->value[arch->fp] - (uint64_t)fp->operand - (uint64_t)rule->cfa.operand;
    if (!vp_register_known(registers, arch->fp) || sp < registers->value[arch->sp])
        return false;
    struct vp_registers below = *registers;
    registers->value[arch->sp] = sp;
    return !may_skip_callers(input, arch, &below);
}

void vp_settle_doubts(const struct vp_doubts *doubts, struct vp_trace *trace)
{
    bool derailed =
        trace->end == VP_END_NO_MAPPING || trace->end == VP_END_BAD_FRAME || trace->end == VP_END_OTHER_STACK;
    bool at_root = trace->end == VP_END_COMPLETE && !doubts->ends_at_zero;
    size_t sure = trace->depth;
    if (doubts->by_link_register && !at_root &&
        (derailed || trace->depth <= doubts->by_link_register + VP_CONVINCING_DEPTH))
        sure = doubts->by_link_register;
    if (doubts->by_frame_pointer && derailed)
        sure = VP_MIN(sure, doubts->by_frame_pointer);
    trace->end = sure < trace->depth ? VP_END_NO_FRAME_POINTER : trace->end;
    /* A stale return address leads nowhere within a few steps, and such a walk may end in any of these ways.
     */
    bool stuck = derailed || doubts->ends_at_zero || trace->end == VP_END_NO_UNWIND_INFO ||
                 trace->end == VP_END_NO_FRAME_POINTER;
    for (size_t i = 0; stuck && i < VP_CONVINCING_DEPTH; i++) {
        size_t step = doubts->presumed[i];
        if (step && step < sure && trace->depth <= step + VP_CONVINCING_DEPTH) {
            sure = step;
            trace->end = VP_END_NO_UNWIND_INFO;
        }
    }
    trace->has_unproven_caller = sure < trace->depth && !derailed && !doubts->ends_at_zero;
    trace->depth = sure;
}
