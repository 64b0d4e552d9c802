/* Chooses where a walk starts. An emulator's pc is that of a block of code, and its other registers are from
 * somewhere in that block. */
#include "unwind/unwind.h"

#include "unwind/frames.h"
#include "unwind/step.h"

enum {
    MAX_BLOCK_BYTES = 512, /* how far the registers are taken to be ahead of the pc, */
    MAX_BLOCK_RULES = 16,  /* and by how many rules */
};

/* How well a walk bears out its start. A stale return address in a dead slot can pass for a live one, so
 * what counts most is that the walk reaches the root, then that the caller calls this very function. */
enum {
    FIT_NONE,
    FIT_FOLLOWS_CALL = 1,
    FIT_CALLER_IS_CALLED = 2,
    FIT_CALLS_US = 4,
    FIT_GOES_DEEP = 8,
    FIT_BEST = 15
};

struct search {
    const struct vp_unwind_input *input;
    const struct vp_arch *arch;
    struct vp_trace *trace;
    uint64_t function;
    struct vp_registers best;
    unsigned best_fit;
    struct vp_registers rival; /* the best start whose walk was merely cut short, as for want of a rule */
    unsigned rival_fit;
};

/* A link register gives the right caller even with a wrong stack pointer, so the next frame has to tell. */
static bool caller_is_called(const struct search *search)
{
    const struct vp_unwind_input *input = search->input;
    uint64_t target = 0;
    if (!vp_has_link_register(search->arch) || search->trace->depth < 3)
        return true;
    uint64_t start = input->code->function_start(input->context, search->trace->address[1]);
    return vp_call_before(input, search->arch, search->trace->address[2] + 1, &target) != VP_CALL_DIRECT ||
           !start || target == start;
}

static bool is_derailed(const struct vp_trace *trace)
{
    return trace->end == VP_END_NO_MAPPING || trace->end == VP_END_BAD_FRAME;
}

static unsigned fit_of_trace(const struct search *search)
{
    const struct vp_trace *trace = search->trace;
    if (trace->depth < 2)
        return trace->end == VP_END_COMPLETE ? FIT_BEST : FIT_NONE;
    enum vp_stack_end why;
    const struct vp_rule *rule =
        search->input->code->rule_at(search->input->context, trace->address[1], true, &why);
    unsigned fit = FIT_FOLLOWS_CALL | FIT_CALLS_US;
    if (!rule || !rule->signal_frame) {
        uint64_t target = 0;
        enum vp_call call = vp_call_before(search->input, search->arch, trace->address[1] + 1, &target);
        if (call == VP_CALL_NONE)
            return FIT_NONE;
        if (call != VP_CALL_DIRECT || target != search->function)
            fit = FIT_FOLLOWS_CALL;
    }
    fit |= caller_is_called(search) ? FIT_CALLER_IS_CALLED : 0;
    bool derailed = is_derailed(trace);
    if (trace->end == VP_END_COMPLETE || (!derailed && trace->depth > VP_CONVINCING_DEPTH))
        return fit | FIT_GOES_DEEP;
    return derailed && !(fit & FIT_CALLS_US) ? FIT_NONE : fit;
}

/* Until the function makes a call, the link register has its return address; afterwards, one into itself. */
static bool link_agrees(const struct search *search, bool is_saved)
{
    const struct vp_unwind_input *input = search->input;
    const struct vp_arch *arch = search->arch;
    if (!vp_has_link_register(arch) || search->trace->depth < 2 ||
        !vp_register_known(&input->registers, arch->link))
        return true;
    uint64_t link = vp_without_signature(input, arch, input->registers.value[arch->link]), target = 0;
    enum vp_stack_end why = VP_END_COMPLETE;
    const struct vp_rule *rule = input->code->rule_at(input->context, link - 1, true, &why);
    bool is_own = rule && link - 1 - rule->into_function == search->function;
    if (!is_saved)
        return !is_own ||
               (vp_call_before(input, arch, link, &target) == VP_CALL_DIRECT && target == search->function);
    return is_own || link - search->trace->address[1] <= 1 || why == VP_END_NO_MAPPING ||
           vp_call_before(input, arch, link, &target) == VP_CALL_NONE;
}

struct place {
    uint64_t pc;
    bool is_saved; /* the return address is on the stack by then */
};

static void try_start(struct search *search, struct place place, int words_off)
{
    if (search->best_fit == FIT_BEST)
        return;
    struct vp_registers start = search->input->registers;
    start.value[search->arch->pc] = place.pc;
    start.value[search->arch->sp] += (uint64_t)((int64_t)words_off * search->arch->word);
    vp_unwind_from(search->input, &start, search->trace);
    unsigned fit = fit_of_trace(search);
    unsigned rival_fit = fit == FIT_NONE && search->trace->has_unproven_caller ? FIT_FOLLOWS_CALL : fit;
    if (rival_fit > search->rival_fit && !(fit & FIT_GOES_DEEP) && !is_derailed(search->trace)) {
        search->rival = start;
        search->rival_fit = rival_fit;
    }
    if (fit > search->best_fit && link_agrees(search, place.is_saved)) {
        search->best = start;
        search->best_fit = fit;
    }
}

/* A stale return address next to the live one may well lead further than that does. So only a call of this
 * very function lets a start whose stack pointer was shifted win over a rival. */
static void weigh_rival(struct search *search)
{
    unsigned sp = search->arch->sp;
    uint64_t best = search->best.value[sp];
    if (search->best_fit == FIT_NONE || search->rival_fit == FIT_NONE || search->best_fit & FIT_CALLS_US ||
        best == search->rival.value[sp] || best == search->input->registers.value[sp])
        return;
    search->best = search->rival;
    search->best_fit = search->rival_fit & FIT_CALLS_US ? search->rival_fit : FIT_NONE;
}

/* The registers belong to some instruction at or after the pc, in the same block: try each rule there. The
 * block's last instruction may also be half done: a call that has pushed, or a return that has popped. */
static void walk_from_block(const struct vp_unwind_input *input, struct vp_trace *trace)
{
    struct search search = {.input = input, .arch = vp_arch_of(input->registers.abi), .trace = trace};
    uint64_t pc = input->registers.value[search.arch->pc];
    struct place places[MAX_BLOCK_RULES];
    size_t count = 0;
    for (uint64_t at = pc; count < MAX_BLOCK_RULES && at - pc < MAX_BLOCK_BYTES;) {
        enum vp_stack_end why;
        const struct vp_rule *rule = input->code->rule_at(input->context, at, false, &why);
        if (!rule)
            break;
        search.function = at - rule->into_function;
        const struct vp_saved *saved = vp_rule_saved(rule, search.arch->pc);
        places[count++] = (struct place){at, !saved || saved->how != VP_RECOVER_IN_REGISTER};
        if (rule->to_next_rule == 0)
            break;
        at += rule->to_next_rule;
    }
    if (count == 0) {
        vp_unwind_from(input, &input->registers, trace);
        return;
    }
    static const int words_off[] = {0, 1, -1};
    bool has_link = vp_has_link_register(search.arch);
    /* A copy of the link register on the stack shows that the prologue has got that far. */
    for (size_t i = 0; has_link && i < count; i++)
        if (places[i].is_saved)
            try_start(&search, places[i], 0);
    for (size_t off = 0; off < (has_link ? 1 : 3); off++)
        for (size_t i = 0; i < count; i++)
            if (!has_link || !places[i].is_saved)
                try_start(&search, places[i], words_off[off]);
    weigh_rival(&search);
    if (search.best_fit == FIT_NONE) {
        vp_unwind_from(input, &input->registers, trace);
        trace->end = trace->depth > 1 ? VP_END_BAD_FRAME : trace->end;
        trace->depth = 1;
    } else if (search.best_fit != FIT_BEST) {
        vp_unwind_from(input, &search.best, trace);
    }
    trace->address[0] = pc;
}

/* Rules that are derived from a runtime's code would only mislead. Without a link register, the search is
 * also for the stack pointer, and is made where a table has rules. */
static bool is_left_to_runtime(const struct vp_unwind_input *input)
{
    enum vp_stack_end end;
    const struct vp_arch *arch = vp_arch_of(input->registers.abi);
    if (!input->code->step ||
        !input->code->step(input->context, &input->registers, true, &(struct vp_registers){0}, &end))
        return false;
    if (vp_has_link_register(arch))
        return true;
    const struct vp_rule *rule =
        input->code->rule_at(input->context, input->registers.value[arch->pc], false, &end);
    return !rule || rule->origin != VP_RULE_GIVEN;
}

void vp_unwind(const struct vp_unwind_input *input, struct vp_trace *trace)
{
    if (input->pc_lags && !is_left_to_runtime(input))
        walk_from_block(input, trace);
    else
        vp_unwind_from(input, &input->registers, trace);
}
