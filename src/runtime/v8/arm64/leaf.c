/* V8's code has no unwind tables, and a builtin makes its frame only on the paths that need one. So this
 * follows the code from the pc on, until it shows whether it has a frame. Without one, its caller is in the
 * link register. */
#include "runtime/v8/arm64/leaf.h"

#include "runtime/arm64/code.h"

enum { WORD = 8, MAX_RESTORING = 8 };

struct search {
    const struct vp_v8_leaf *leaf;
    struct vp_a64_code code;
    struct vp_a64_origin origin;
    enum vp_v8_leaf_state state;
    uint64_t return_address, caller_sp;
};

static struct search search_of(const struct vp_v8_leaf *leaf)
{
    struct vp_memory *memory = &leaf->sample->memory;
    return (struct search){
        leaf, {.memory = memory}, {leaf->registers, .memory = memory}, .state = VP_V8_FRAMED};
}

/* add x29, sp, #N */
static bool sets_frame(uint32_t word)
{
    return (word & 0xffc003ff) == 0x910003fd;
}

/* ldp x29, x30, ... */
static bool loads_record(uint32_t word)
{
    return (word & 0xfe407c1f) == 0xa840781d;
}

/* Code without a frame may save just the link register for a call. This gives the effects of the code after
 * that call, up to where it has the register again. */
static bool restores_link(struct vp_a64_code *code, uint64_t pc, struct vp_effects *effects)
{
    vp_effects_start(effects);
    for (unsigned i = 0; i < MAX_RESTORING; i++, pc += VP_A64_SIZE) {
        uint32_t word = vp_a64_fetch(code, pc);
        vp_a64_apply(effects, word);
        if (vp_a64_step_of(word).flow != VP_A64_NEXT || !vp_a64_keeps(effects, VP_X29))
            break;
        if (effects->of[VP_X30].kind == VP_VALUE_LOADED)
            return effects->of[VP_X30].base == VP_ARM64_SP;
    }
    return false;
}

static uint64_t bare(struct search *s, uint64_t address)
{
    return vp_bare_return_address(s->code.memory, vp_arch_of(VP_ABI_ARM64), address);
}

static bool is_own(const struct search *s, uint64_t return_address)
{
    return return_address - 1 - s->leaf->start < s->leaf->size;
}

/* To go on with a function in the interpreter, V8 sets the link register itself, and jumps. */
static bool returns_to_v8(struct search *s, uint64_t address)
{
    struct vp_a64_step before = vp_a64_step_of(vp_a64_fetch(&s->code, address - VP_A64_SIZE));
    return (vp_a64_calls(before) || before.flow == VP_A64_JUMP_REGISTER) &&
           s->leaf->is_v8_code(s->leaf->context, address - 1);
}

/* A caller in V8's code goes by its frame pointer, and what a return drops of its arguments does not matter.
 * One in C needs the stack pointer that it had at the call. */
static void leave(struct search *s, uint64_t address, uint64_t sp)
{
    s->return_address = bare(s, address);
    bool is_v8 = returns_to_v8(s, s->return_address);
    s->caller_sp = is_v8 ? s->leaf->registers->value[VP_ARM64_SP] : sp;
    s->state =
        is_v8 || (sp && vp_a64_follows_call(&s->code, s->return_address)) ? VP_V8_FRAMELESS : VP_V8_LOST;
}

/* Code that C calls saves registers before its record. The first that it saves is on top. */
static uint64_t sp_at_entry(struct search *s, uint64_t pc)
{
    struct vp_effects effects;
    if (pc < s->leaf->start || pc > vp_a64_block_end(&s->code, s->leaf->start))
        return 0;
    vp_effects_start(&effects);
    for (uint64_t at = s->leaf->start; at < pc; at += VP_A64_SIZE)
        vp_a64_apply(&effects, vp_a64_fetch(&s->code, at));
    struct vp_value sp = effects.of[VP_ARM64_SP];
    return sp.kind == VP_VALUE_SUM && sp.base == VP_ARM64_SP
               ? s->leaf->registers->value[VP_ARM64_SP] - (uint64_t)(int64_t)sp.offset
               : 0;
}

static enum vp_a64_verdict visit(void *context, const struct vp_a64_path *path, uint32_t word)
{
    struct search *s = context;
    const struct vp_effects *effects = &path->effects;
    struct vp_a64_step step = vp_a64_step_of(word);
    uint64_t next = path->at + VP_A64_SIZE;
    if (sets_frame(word)) {
        leave(s, vp_a64_number(&s->origin, effects->of[VP_X30]),
              sp_at_entry(s, s->leaf->registers->value[VP_ARM64_PC]));
        return VP_A64_DONE;
    }
    if (step.flow == VP_A64_RETURN) {
        leave(s, vp_a64_number(&s->origin, effects->of[step.target]),
              vp_a64_number(&s->origin, effects->of[VP_ARM64_SP]));
        return VP_A64_DONE;
    }
    /* A jump is weaker proof. With a frame, a regular expression goes back by one, baseline code returns by
     * one, and a throw ends in one. */
    if (step.flow == VP_A64_JUMP_REGISTER && !s->leaf->is_regexp && !s->leaf->is_baseline &&
        s->state != VP_V8_FRAMELESS) {
        uint64_t link = bare(s, vp_a64_number(&s->origin, effects->of[VP_X30]));
        leave(s, is_own(s, link) ? 0 : link, 0);
    }
    if (vp_a64_calls(step) && (vp_a64_step_of(vp_a64_fetch(&s->code, next)).flow == VP_A64_TRAP ||
                               restores_link(&s->code, next, &(struct vp_effects){0})))
        return VP_A64_GO_ON;
    if (!vp_a64_calls(step) && !loads_record(word))
        return VP_A64_GO_ON;
    s->state = VP_V8_FRAMED;
    return VP_A64_DONE;
}

/* The registers may be those of any instruction in the pc's block, which may make a frame or drop one. The
 * link register tells: with a frame, it is either saved in that, or left from a call that this code made.
 * This gives the place to go on from, or 0 if there is a frame. */
static uint64_t place_in_block(struct search *s, uint64_t pc)
{
    const struct vp_registers *registers = s->leaf->registers;
    uint64_t end = vp_a64_block_end(&s->code, pc), link = bare(s, vp_register_or_zero(registers, VP_X30));
    bool is_saved =
        bare(s, vp_copied_word(s->code.memory, vp_register_or_zero(registers, VP_X29) + WORD)) == link;
    struct vp_effects effects;
    if (link == end + VP_A64_SIZE)
        return end;
    vp_effects_start(&effects);
    for (uint64_t at = pc; at < end; at += VP_A64_SIZE) {
        uint32_t word = vp_a64_fetch(&s->code, at);
        if (sets_frame(word))
            return is_saved ? 0 : pc;
        vp_a64_apply(&effects, word);
        if (!loads_record(word) && effects.of[VP_X30].kind != VP_VALUE_LOADED)
            continue;
        if (loads_record(word) && is_saved)
            return 0;
        if (is_own(s, link))
            break;
        pc = at + VP_A64_SIZE;
        vp_effects_start(&effects);
    }
    return pc;
}

static enum vp_v8_leaf_state finish(const struct search *s, struct vp_registers *caller)
{
    if (s->state == VP_V8_FRAMELESS) {
        *caller = (struct vp_registers){.abi = VP_ABI_ARM64};
        vp_register_set(caller, VP_ARM64_PC, s->return_address);
        vp_register_set(caller, VP_ARM64_SP, s->caller_sp);
        vp_register_set(caller, VP_X29, vp_register_or_zero(s->leaf->registers, VP_X29));
    }
    return s->state;
}

enum vp_v8_leaf_state vp_a64_examine_v8_leaf(const struct vp_v8_leaf *leaf, struct vp_registers *caller)
{
    struct search s = search_of(leaf);
    uint64_t pc = leaf->registers->value[VP_ARM64_PC],
             place = leaf->sample->pc_lags ? place_in_block(&s, pc) : pc;
    if (place)
        vp_a64_follow(&s.code, place, visit, &s);
    /* There is no telling how many of C's registers such a block has saved or restored. */
    if (s.state == VP_V8_FRAMELESS && leaf->sample->pc_lags && vp_a64_block_end(&s.code, pc) != pc &&
        !returns_to_v8(&s, s.return_address))
        return VP_V8_LOST;
    return finish(&s, caller);
}

enum vp_v8_leaf_state vp_a64_examine_v8_caller(const struct vp_v8_leaf *leaf, struct vp_registers *caller)
{
    struct search s = search_of(leaf);
    struct vp_effects effects;
    if (!restores_link(&s.code, leaf->registers->value[VP_ARM64_PC], &effects))
        return VP_V8_FRAMED;
    leave(&s, vp_a64_number(&s.origin, effects.of[VP_X30]), 0);
    /* The next frame has to lie above the slot, or the walk might never end. */
    s.caller_sp += (uint64_t)(int64_t)effects.of[VP_X30].offset + WORD;
    return finish(&s, caller);
}
