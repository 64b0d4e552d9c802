#include "unwind/step.h"

#include "base/cursor.h"
#include "base/memory.h"

static uint64_t in_word(const struct vp_arch *arch, uint64_t value)
{
    return arch->word == 4 ? (uint32_t)value : value;
}

enum vp_stack_end vp_frame_address(const struct vp_expression_frame *frame, const struct vp_rule *rule,
                                   uint64_t *cfa)
{
    if (rule->cfa.how == VP_RECOVER_IS_EXPRESSION)
        return vp_expression_evaluate(frame, rule->expressions + rule->cfa.operand, rule->cfa.length, NULL,
                                      cfa);
    if (!vp_register_known(frame->registers, rule->cfa.number))
        return VP_END_BAD_FRAME;
    *cfa = in_word(frame->arch, frame->registers->value[rule->cfa.number] + (uint64_t)rule->cfa.operand);
    return VP_STEPPED;
}

static enum vp_stack_end recover(const struct vp_expression_frame *frame, const struct vp_rule *rule,
                                 const struct vp_saved *saved, uint64_t cfa, uint64_t *value)
{
    const struct vp_registers *registers = frame->registers;
    uint64_t place = in_word(frame->arch, cfa + (uint64_t)saved->operand);
    uint64_t source = saved->number;
    if (saved->how == VP_RECOVER_AT_EXPRESSION || saved->how == VP_RECOVER_IS_EXPRESSION) {
        enum vp_stack_end result =
            vp_expression_evaluate(frame, rule->expressions + saved->operand, saved->length, &cfa, &place);
        if (result != VP_STEPPED)
            return result;
    }
    switch (saved->how) {
    case VP_RECOVER_IS_OFFSET:
    case VP_RECOVER_IS_EXPRESSION:
        *value = place;
        return VP_STEPPED;
    case VP_RECOVER_AT_OFFSET:
    case VP_RECOVER_AT_EXPRESSION:
        if (vp_stack_read(frame->stack, place, frame->arch->word, value))
            return VP_STEPPED;
        if (place >= registers->value[frame->arch->sp])
            return VP_END_COPY_TOO_SHORT;
        /* Compilers do not note the pops of an epilogue: a slot below the stack pointer is restored. */
        source = source == frame->arch->pc ? frame->arch->link : source;
        if (source == frame->arch->pc)
            return VP_END_BAD_FRAME;
        break;
    case VP_RECOVER_IN_REGISTER:
        source = (uint64_t)saved->operand;
        break;
    default:
        return VP_END_BAD_FRAME;
    }
    if (!vp_register_known(registers, source))
        return VP_END_BAD_FRAME;
    *value = registers->value[source];
    return VP_STEPPED;
}

enum vp_stack_end vp_step_by_rule(const struct vp_expression_frame *frame, const struct vp_rule *rule,
                                  struct vp_registers *caller)
{
    const struct vp_arch *arch = frame->arch;
    uint64_t cfa = 0;
    enum vp_stack_end result = vp_frame_address(frame, rule, &cfa);
    if (result != VP_STEPPED)
        return result;
    *caller = *frame->registers;
    caller->known &= arch->preserved;
    vp_register_set(caller, arch->sp, cfa);
    bool may_switch_stacks = rule->signal_frame || rule->switches_stacks;
    for (const struct vp_saved *saved = rule->saved; saved < rule->saved + rule->saved_count; saved++) {
        uint64_t value = 0;
        if (saved->how == VP_RECOVER_AT_OFFSET && saved->number != arch->sp &&
            vp_window_read(frame->stack, in_word(arch, cfa + (uint64_t)saved->operand), arch->word, &value)) {
            vp_register_set(caller, saved->number, value); /* nearly every rule has only these */
            continue;
        }
        result = recover(frame, rule, saved, cfa, &value);
        if (result == VP_STEPPED)
            vp_register_set(caller, saved->number, value);
        else if (saved->number == arch->pc || saved->number == arch->sp)
            return result;
        else
            vp_register_forget(caller, saved->number);
        /* longjmp, vfork and the like keep the return address or the stack pointer in a register. */
        may_switch_stacks |=
            saved->number == arch->sp || (saved->number == arch->pc && saved->how == VP_RECOVER_IN_REGISTER);
    }
    bool rose = caller->value[arch->sp] > frame->registers->value[arch->sp];
    /* A subroutine in generated code may pop its return address, and keep it in its caller's frame. */
    rose |= rule->origin != VP_RULE_GIVEN && cfa == frame->registers->value[arch->sp] &&
            caller->value[arch->pc] != frame->registers->value[arch->pc];
    return vp_register_known(caller, arch->pc) && (rose || may_switch_stacks) ? VP_STEPPED : VP_END_BAD_FRAME;
}

/* Where the code cannot be read, it gets the benefit of the doubt. */
enum vp_call vp_call_before(const struct vp_unwind_input *input, const struct vp_arch *arch,
                            uint64_t return_address, uint64_t *target)
{
    uint8_t code[VP_CALL_BYTES];
    int64_t displacement = 0;
    if (!input->code->read_code(input->context, return_address - sizeof code, code, sizeof code))
        return VP_CALL_INDIRECT;
    enum vp_call call = arch->call_before(code, &displacement);
    *target = in_word(arch, return_address + (uint64_t)displacement);
    return call;
}

/* A caller's rule is looked up within its call. A signal trampoline has no call before it, and the
 * kernel's 32-bit one has no padding either. */
const struct vp_rule *vp_rule_for(const struct vp_unwind_input *input, uint64_t pc, bool interrupted,
                                  enum vp_stack_end *why)
{
    const struct vp_rule *rule = input->code->rule_at(input->context, pc - !interrupted, !interrupted, why);
    if (rule || interrupted)
        return rule;
    enum vp_stack_end unused;
    rule = input->code->rule_at(input->context, pc, false, &unused);
    return rule && rule->signal_frame ? rule : NULL;
}

/* The kernel does not say how wide its addresses are, but no other width leads to code. */
uint64_t vp_without_signature(const struct vp_unwind_input *input, const struct vp_arch *arch,
                              uint64_t address)
{
    uint64_t bare;
    for (size_t i = 0; input->code->is_code && vp_nth_bare_address(arch, i, address, &bare); i++)
        if (input->code->is_code(input->context, bare - 1) || input->code->is_code(input->context, bare))
            return bare;
    return address;
}
