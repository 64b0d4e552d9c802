#include "unwind/unwind.h"

#include "base/cursor.h"
#include "base/memory.h"
#include "unwind/expression.h"

/* What the functions below give when the walk can go on. */
#define STEPPED VP_END_COMPLETE

enum {
    MAX_FRAME_SIZE = 1 << 23, /* of a frame found by its frame pointer */
    MAX_SIGNAL_FRAME = 1 << 14,
    MAX_CHECKED_FRAME = 1 << 14, /* of one that is searched for return addresses */
    CONVINCING_DEPTH = 4,        /* a walk from a wrong start seldom gets further */
    MAX_BLOCK_BYTES = 512,       /* how far an emulator's registers are taken to be ahead of its pc, */
    MAX_BLOCK_RULES = 16,        /* and by how many rules */
};

static uint64_t in_word(const struct vp_arch *arch, uint64_t value)
{
    return arch->word == 4 ? (uint32_t)value : value;
}

static enum vp_stack_end frame_address(const struct vp_expression_frame *frame, const struct vp_rule *rule,
                                       uint64_t *cfa)
{
    if (rule->cfa.how == VP_RECOVER_IS_EXPRESSION)
        return vp_expression_evaluate(frame, rule->expressions + rule->cfa.operand, rule->cfa.length, NULL,
                                      cfa);
    if (!vp_register_known(frame->registers, rule->cfa.number))
        return VP_END_BAD_FRAME;
    *cfa = in_word(frame->arch, frame->registers->value[rule->cfa.number] + (uint64_t)rule->cfa.operand);
    return STEPPED;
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
        if (result != STEPPED)
            return result;
    }
    switch (saved->how) {
    case VP_RECOVER_IS_OFFSET:
    case VP_RECOVER_IS_EXPRESSION:
        *value = place;
        return STEPPED;
    case VP_RECOVER_AT_OFFSET:
    case VP_RECOVER_AT_EXPRESSION:
        if (vp_stack_read(frame->stack, place, frame->arch->word, value))
            return STEPPED;
        if (place >= registers->value[frame->arch->sp])
            return VP_END_COPY_TOO_SHORT;
        /* Compilers do not note the pops of an epilogue: a slot below the stack pointer is restored. */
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
    return STEPPED;
}

static enum vp_stack_end step_by_rule(const struct vp_expression_frame *frame, const struct vp_rule *rule,
                                      struct vp_registers *caller)
{
    const struct vp_arch *arch = frame->arch;
    uint64_t cfa = 0;
    enum vp_stack_end result = frame_address(frame, rule, &cfa);
    if (result != STEPPED)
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
        if (result == STEPPED)
            vp_register_set(caller, saved->number, value);
        else if (saved->number == arch->pc || saved->number == arch->sp)
            return result;
        else
            caller->known &= ~(1u << saved->number);
        /* longjmp, vfork and the like keep the return address or the stack pointer in a register. */
        may_switch_stacks |=
            saved->number == arch->sp || (saved->number == arch->pc && saved->how == VP_RECOVER_IN_REGISTER);
    }
    bool rose = caller->value[arch->sp] > frame->registers->value[arch->sp];
    return vp_register_known(caller, arch->pc) && (rose || may_switch_stacks) ? STEPPED : VP_END_BAD_FRAME;
}

/* Where the code cannot be read, it gets the benefit of the doubt. */
static enum vp_call call_before(const struct vp_unwind_input *input, const struct vp_arch *arch,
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
static const struct vp_rule *rule_for(const struct vp_unwind_input *input, uint64_t pc, bool interrupted,
                                      enum vp_stack_end *why)
{
    const struct vp_rule *rule = input->code->rule_at(input->context, pc - !interrupted, why);
    if (rule || interrupted)
        return rule;
    enum vp_stack_end unused;
    rule = input->code->rule_at(input->context, pc, &unused);
    return rule && rule->signal_frame ? rule : NULL;
}

static bool is_return_address(const struct vp_unwind_input *input, const struct vp_arch *arch,
                              uint64_t address)
{
    enum vp_stack_end why = VP_END_COMPLETE;
    const struct vp_rule *rule = rule_for(input, address, false, &why);
    if (rule && rule->signal_frame)
        return true;
    uint64_t target;
    return (rule || why != VP_END_NO_MAPPING) && call_before(input, arch, address, &target) != VP_CALL_NONE;
}

static bool step_by_frame_pointer(const struct vp_unwind_input *input, const struct vp_arch *arch,
                                  const struct vp_registers *registers, struct vp_registers *caller)
{
    uint64_t fp = registers->value[arch->fp], saved_fp, return_address;
    if (!vp_register_known(registers, arch->fp) || fp % arch->word != 0 ||
        fp - registers->value[arch->sp] > MAX_FRAME_SIZE ||
        !vp_stack_read(input->stack, fp, arch->word, &saved_fp) ||
        !vp_stack_read(input->stack, fp + arch->word, arch->word, &return_address) ||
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
    const struct vp_rule *rule = input->code->rule_at(input->context, caller->value[arch->pc] - 1, &why);
    return !rule ||
           frame_address(&(struct vp_expression_frame){arch, caller, input->stack}, rule, &cfa) != STEPPED ||
           caller->value[arch->fp] - lowest < cfa - lowest;
}

/* Code with no tables that has made no frame, or not yet: the return address is on top of the stack, or
 * under the frame pointer that was just pushed. It must follow a call that can have led here. */
static bool step_without_frame(const struct vp_unwind_input *input, const struct vp_arch *arch,
                               const struct vp_registers *registers, struct vp_registers *caller)
{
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
    if (call_before(input, arch, top, &target) == VP_CALL_DIRECT &&
        target == input->code->function_start(input->context, registers->value[arch->pc]))
        return true;
    return !may_have_frame(input, arch, caller);
}

/* Tells a stack that is merely longer than its copy from one that lies elsewhere. */
static enum vp_stack_end why_unreadable(const struct vp_stack_window *stack, uint64_t sp)
{
    for (; stack; stack = stack->next)
        if (sp - stack->address <= stack->length + MAX_SIGNAL_FRAME)
            return VP_END_COPY_TOO_SHORT;
    return VP_END_OTHER_STACK;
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
        if (!vp_stack_read(input->stack, slot, arch->word, &word) || is_return_address(input, arch, word))
            return true;
    return false;
}

/* The first steps out of code that may lack a frame, each as the depth before it; 0 if there was none. */
struct doubts {
    size_t by_frame_pointer, by_top_of_stack;
    bool ends_at_zero; /* which a wrong walk finds as easily as a right one */
};

static enum vp_stack_end step_in_doubt(const struct vp_unwind_input *input,
                                       const struct vp_registers *registers, bool interrupted, size_t depth,
                                       struct vp_registers *caller, struct doubts *doubts)
{
    const struct vp_arch *arch = vp_arch_of(registers->abi);
    uint64_t target = 0;
    if (interrupted && step_without_frame(input, arch, registers, caller)) {
        if (call_before(input, arch, caller->value[arch->pc], &target) == VP_CALL_INDIRECT) {
            doubts->by_top_of_stack = doubts->by_top_of_stack ? doubts->by_top_of_stack : depth;
            return STEPPED;
        }
        if (target == input->code->function_start(input->context, registers->value[arch->pc]))
            return STEPPED;
    }
    if (!step_by_frame_pointer(input, arch, registers, caller) || may_skip_callers(input, arch, registers))
        return VP_END_NO_FRAME_POINTER;
    doubts->by_frame_pointer = doubts->by_frame_pointer ? doubts->by_frame_pointer : depth;
    return STEPPED;
}

static bool step_without_rule(const struct vp_unwind_input *input, const struct vp_registers *registers,
                              bool interrupted, struct vp_trace *trace, struct vp_registers *caller,
                              struct doubts *doubts)
{
    const struct vp_arch *arch = vp_arch_of(registers->abi);
    if (input->code->may_lack_frame &&
        input->code->may_lack_frame(input->context, trace->address[trace->depth - 1])) {
        trace->end = step_in_doubt(input, registers, interrupted, trace->depth, caller, doubts);
        return trace->end == STEPPED;
    }
    return (interrupted && step_without_frame(input, arch, registers, caller)) ||
           step_by_frame_pointer(input, arch, registers, caller);
}

/* Cuts the trace back to a doubtful step that the rest of the walk did not bear out. */
static void settle_doubts(const struct doubts *doubts, struct vp_trace *trace)
{
    bool derailed =
        trace->end == VP_END_NO_MAPPING || trace->end == VP_END_BAD_FRAME || trace->end == VP_END_OTHER_STACK;
    bool at_root = trace->end == VP_END_COMPLETE && !doubts->ends_at_zero;
    size_t sure = trace->depth;
    if (doubts->by_top_of_stack && !at_root &&
        (derailed || trace->depth <= doubts->by_top_of_stack + CONVINCING_DEPTH))
        sure = doubts->by_top_of_stack;
    if (doubts->by_frame_pointer && derailed)
        sure = VP_MIN(sure, doubts->by_frame_pointer);
    trace->end = sure < trace->depth ? VP_END_NO_FRAME_POINTER : trace->end;
    trace->depth = sure;
}

static void walk_frames(const struct vp_unwind_input *input, const struct vp_registers *start,
                        struct vp_trace *trace, struct doubts *doubts)
{
    const struct vp_arch *arch = vp_arch_of(start->abi);
    struct vp_registers frames[2] = {*start};
    bool interrupted = true, guessed = false;
    const struct vp_rule *rule = NULL;
    for (trace->depth = 0; trace->depth < VP_MAX_DEPTH;) {
        struct vp_registers *registers = &frames[trace->depth % 2], *caller = &frames[1 - trace->depth % 2];
        uint64_t address = registers->value[arch->pc] - !interrupted;
        enum vp_stack_end why = VP_END_NO_UNWIND_INFO;
        if (trace->registers)
            trace->registers[trace->depth] = *registers;
        if (input->code->step &&
            input->code->step(input->context, registers, interrupted, caller, &trace->end)) {
            trace->address[trace->depth] = address;
            trace->guessed[trace->depth++] = guessed;
            if (trace->end != STEPPED || caller->value[arch->pc] == 0)
                return;
            rule = NULL;
            interrupted = guessed = false;
            continue;
        }
        bool recurses = rule && !interrupted && address == trace->address[trace->depth - 1];
        if (!recurses)
            rule = rule_for(input, registers->value[arch->pc], interrupted, &why);
        trace->end = why;
        if (!rule && why == VP_END_NO_MAPPING && trace->depth > 0)
            return;
        /* A handler "returns" to the very start of the signal trampoline, and a coroutine to that of its exit
         * code: no call comes before either. */
        uint64_t pc = registers->value[arch->pc], target;
        bool planted = !rule && !interrupted && !guessed && !input->pc_lags &&
                       call_before(input, arch, pc, &target) == VP_CALL_NONE;
        if (planted)
            trace->end = why = VP_END_COMPLETE;
        trace->address[trace->depth] = planted || (rule && rule->signal_frame) ? pc : address;
        trace->guessed[trace->depth++] = guessed;
        if (rule) {
            struct vp_expression_frame frame = {arch, registers, input->stack};
            trace->end = rule->outermost ? VP_END_COMPLETE : step_by_rule(&frame, rule, caller);
            if (trace->end != STEPPED && rule->switches_stacks)
                trace->end = VP_END_OTHER_STACK;
            else if (trace->end == VP_END_COPY_TOO_SHORT && trace->depth > 1)
                trace->end = why_unreadable(input->stack, registers->value[arch->sp]);
            /* A coroutine's first function is often given 0 to return to. With a lagging pc, a 0 more likely
             * means that the rule does not fit the registers. */
            if (rule->outermost || trace->end != STEPPED)
                return;
            doubts->ends_at_zero = caller->value[arch->pc] == 0 && !rule->signal_frame && !input->pc_lags;
            if (doubts->ends_at_zero)
                return;
        } else if (why == VP_END_COMPLETE || why == VP_END_NO_FRAME_POINTER ||
                   !step_without_rule(input, registers, interrupted, trace, caller, doubts)) {
            return;
        }
        interrupted = rule && rule->signal_frame;
        guessed = !rule || rule->switches_stacks;
    }
    trace->end = VP_END_TOO_DEEP;
}

/* Walks from `start`, which may differ from the input's registers. */
static void walk(const struct vp_unwind_input *input, const struct vp_registers *start,
                 struct vp_trace *trace)
{
    struct doubts doubts = {0};
    walk_frames(input, start, trace, &doubts);
    settle_doubts(&doubts, trace);
}

/* How well a walk bears out its start. A stale return address in a dead slot can pass for a live one, so
 * what counts most is that the walk reaches the root, then that the caller calls this very function. */
enum { FIT_NONE, FIT_FOLLOWS_CALL = 1, FIT_CALLS_US = 2, FIT_GOES_DEEP = 4, FIT_BEST = 7 };

struct search {
    const struct vp_unwind_input *input;
    const struct vp_arch *arch;
    struct vp_trace *trace;
    uint64_t function;
    struct vp_registers best;
    unsigned best_fit;
};

static unsigned fit_of_trace(const struct search *search)
{
    const struct vp_trace *trace = search->trace;
    if (trace->depth < 2)
        return trace->end == VP_END_COMPLETE ? FIT_BEST : FIT_NONE;
    enum vp_stack_end why;
    const struct vp_rule *rule =
        search->input->code->rule_at(search->input->context, trace->address[1], &why);
    unsigned fit = FIT_FOLLOWS_CALL | FIT_CALLS_US;
    if (!rule || !rule->signal_frame) {
        uint64_t target = 0;
        enum vp_call call = call_before(search->input, search->arch, trace->address[1] + 1, &target);
        if (call == VP_CALL_NONE)
            return FIT_NONE;
        if (call != VP_CALL_DIRECT || target != search->function)
            fit = FIT_FOLLOWS_CALL;
    }
    bool derailed = trace->end == VP_END_NO_MAPPING || trace->end == VP_END_BAD_FRAME;
    if (trace->end == VP_END_COMPLETE || (!derailed && trace->depth > CONVINCING_DEPTH))
        return fit | FIT_GOES_DEEP;
    return derailed && !(fit & FIT_CALLS_US) ? FIT_NONE : fit;
}

static void try_start(struct search *search, uint64_t pc, int words_off)
{
    if (search->best_fit == FIT_BEST)
        return;
    struct vp_registers start = search->input->registers;
    start.value[search->arch->pc] = pc;
    start.value[search->arch->sp] += (uint64_t)((int64_t)words_off * search->arch->word);
    walk(search->input, &start, search->trace);
    unsigned fit = fit_of_trace(search);
    if (fit > search->best_fit) {
        search->best = start;
        search->best_fit = fit;
    }
}

/* The registers belong to some instruction at or after the pc, in the same block: try each rule there. The
 * block's last instruction may also be half done: a call that has pushed, or a return that has popped. */
static void walk_from_block(const struct vp_unwind_input *input, struct vp_trace *trace)
{
    struct search search = {.input = input, .arch = vp_arch_of(input->registers.abi), .trace = trace};
    uint64_t pc = input->registers.value[search.arch->pc], places[MAX_BLOCK_RULES];
    size_t count = 0;
    for (uint64_t at = pc; count < MAX_BLOCK_RULES && at - pc < MAX_BLOCK_BYTES;) {
        enum vp_stack_end why;
        const struct vp_rule *rule = input->code->rule_at(input->context, at, &why);
        if (!rule)
            break;
        search.function = at - rule->into_function;
        places[count++] = at;
        if (rule->to_next_rule == 0)
            break;
        at += rule->to_next_rule;
    }
    if (count == 0) {
        walk(input, &input->registers, trace);
        return;
    }
    static const int words_off[] = {0, 1, -1};
    for (size_t off = 0; off < 3; off++)
        for (size_t i = 0; i < count; i++)
            try_start(&search, places[i], words_off[off]);
    if (search.best_fit == FIT_NONE) {
        walk(input, &input->registers, trace);
        trace->end = trace->depth > 1 ? VP_END_BAD_FRAME : trace->end;
        trace->depth = 1;
    } else if (search.best_fit != FIT_BEST) {
        walk(input, &search.best, trace);
    }
    trace->address[0] = pc;
}

void vp_unwind(const struct vp_unwind_input *input, struct vp_trace *trace)
{
    if (input->pc_lags)
        walk_from_block(input, trace);
    else
        walk(input, &input->registers, trace);
}
