/* A rule comes from following the code, either from the address to a return, or from the function's start to
 * the address. Every path through a function agrees on its frame, so any one will do. */
#include "unwind/arm64/derive.h"

#include "base/memory.h"
#include "unwind/arm64/effects.h"
#include "unwind/arm64/instruction.h"
#include "unwind/arm64/registers.h"

enum { MAX_INSTRUCTIONS = 4096, MAX_FORKS = 32, MAX_TARGETS = 256, MAX_BLOCK = 128, LINE = 256 };

struct path {
    uint64_t at;
    struct vp_a64_effects effects;
};

struct search {
    const struct vp_bytes *code;
    uint64_t line_address;
    bool has_line;
    uint8_t line[LINE];
    struct path forks[MAX_FORKS];  /* still to be followed */
    uint64_t targets[MAX_TARGETS]; /* of the branches that were taken */
    size_t fork_count, target_count;
};

/* 0, which is a trap, if it cannot be read. */
static uint32_t fetch(struct search *s, uint64_t address)
{
    uint64_t start = address - address % LINE;
    if (!s->has_line || s->line_address != start)
        s->has_line = vp_bytes_read(s->code, s->line_address = start, s->line, LINE);
    uint8_t bytes[VP_A64_SIZE];
    return s->has_line ? vp_a64_at(s->line, address % LINE / VP_A64_SIZE)
           : vp_bytes_read(s->code, address, bytes, sizeof bytes) ? vp_a64_at(bytes, 0)
                                                                  : 0;
}

static void add(struct vp_rule *rule, unsigned number, enum vp_recovery how, int64_t operand)
{
    rule->saved[rule->saved_count++] = (struct vp_saved){(int32_t)operand, 0, (uint8_t)number, (uint8_t)how};
}

static bool is_plain(struct vp_a64_value value)
{
    return value.kind == VP_A64_SUM && value.base < VP_ARM64_SP && value.offset == 0;
}

/* The effects are those of the rest of the function, which then jumps through the register `target`. */
static bool rule_by_return(const struct vp_a64_effects *effects, unsigned target, struct vp_rule *rule)
{
    struct vp_a64_value sp = effects->of[VP_ARM64_SP];
    if (sp.kind != VP_A64_SUM || sp.base == VP_A64_ZERO || (sp.base == VP_ARM64_SP && sp.offset < 0))
        return false;
    memset(rule, 0, sizeof *rule);
    rule->cfa = (struct vp_saved){sp.offset, 0, (uint8_t)sp.base, VP_RECOVER_IS_OFFSET};
    for (unsigned i = VP_X19; i <= VP_X30; i++) {
        struct vp_a64_value value = effects->of[i == VP_X30 ? target : i];
        unsigned number = i == VP_X30 ? VP_ARM64_PC : i;
        if (value.kind == VP_A64_LOADED && value.base == sp.base && value.offset < sp.offset)
            add(rule, number, VP_RECOVER_AT_OFFSET, (int64_t)value.offset - sp.offset);
        else if (is_plain(value) && value.base != number)
            add(rule, number, VP_RECOVER_IN_REGISTER, value.base);
        else if (i == VP_X30)
            return false;
        else if (!is_plain(value))
            add(rule, number, VP_RECOVER_UNDEFINED, 0);
    }
    return true;
}

static bool is_on_stack(struct vp_a64_value value)
{
    return value.kind == VP_A64_SUM && value.base == VP_ARM64_SP && value.offset <= 0 &&
           value.offset != INT32_MIN;
}

/* The effects are those of the function so far. */
static bool rule_by_entry(const struct vp_a64_effects *effects, struct vp_rule *rule)
{
    unsigned base = is_on_stack(effects->of[VP_ARM64_SP]) ? VP_ARM64_SP : VP_X29;
    if (!is_on_stack(effects->of[base]))
        return false;
    memset(rule, 0, sizeof *rule);
    rule->cfa = (struct vp_saved){-effects->of[base].offset, 0, (uint8_t)base, VP_RECOVER_IS_OFFSET};
    for (unsigned i = VP_X19; i <= VP_X30; i++) {
        const struct vp_a64_store *store = effects->stores, *end = store + effects->store_count;
        while (store < end &&
               !(is_on_stack(store->place) && is_plain(store->value) && store->value.base == i))
            store++;
        bool is_kept = is_plain(effects->of[i]) && effects->of[i].base == i;
        if (is_kept && i == VP_X30)
            add(rule, VP_ARM64_PC, VP_RECOVER_IN_REGISTER, VP_X30);
        else if (!is_kept && store < end)
            add(rule, i == VP_X30 ? VP_ARM64_PC : i, VP_RECOVER_AT_OFFSET, store->place.offset);
        else if (i == VP_X30)
            return false;
        else if (!is_kept)
            add(rule, i, VP_RECOVER_UNDEFINED, 0);
    }
    return true;
}

static void fork_path(struct search *s, const struct path *path, uint64_t target)
{
    for (size_t i = 0; i < s->target_count; i++)
        if (s->targets[i] == target)
            return;
    if (s->target_count < MAX_TARGETS && s->fork_count < MAX_FORKS) {
        s->targets[s->target_count++] = target;
        s->forks[s->fork_count++] = (struct path){target, path->effects};
    }
}

/* A jump through x16 or x17 leads to another function. One through any other register may be a switch's. */
static bool rule_by_exit(struct search *s, struct path *path, struct vp_a64_step step, struct vp_rule *out)
{
    const uint32_t push = 0xa9bf7bf0, pop = 0xa8c17bf0; /* of x16 and x30 */
    if (step.flow == VP_A64_RETURN)
        return rule_by_return(&path->effects, step.target, out);
    if (step.flow != VP_A64_JUMP_REGISTER || (step.target != VP_X16 && step.target != VP_X17))
        return false;
    /* The head of a PLT pushes, and leaves it to the loader to pop. */
    if (fetch(s, path->at - (uint64_t)4 * VP_A64_SIZE) == push)
        vp_a64_apply(&path->effects, pop);
    return rule_by_return(&path->effects, VP_X30, out);
}

/* Looks for a way from `start` to `goal`, or to a return if that is 0. With `after_call`, the rule is for the
 * return from the call at `goal`, or before `start`. */
static bool follow(struct search *s, uint64_t start, bool after_call, uint64_t goal, struct vp_rule *out)
{
    struct path path = {.at = start};
    vp_a64_start(&path.effects);
    if (after_call && !goal)
        vp_a64_apply(&path.effects, fetch(s, start - VP_A64_SIZE));
    s->fork_count = s->target_count = 0;
    for (unsigned count = 0; count < MAX_INSTRUCTIONS; count++) {
        uint32_t word = fetch(s, path.at);
        if (path.at == goal && after_call)
            vp_a64_apply(&path.effects, word);
        if (path.at == goal)
            return rule_by_entry(&path.effects, out);
        struct vp_a64_step step = vp_a64_step_of(word);
        uint64_t target = path.at + (uint64_t)step.distance;
        vp_a64_apply(&path.effects, word);
        bool goes_on =
            step.flow == VP_A64_NEXT || step.flow == VP_A64_CALL || step.flow == VP_A64_CALL_REGISTER;
        if (step.flow == VP_A64_BRANCH) {
            /* The last fork is followed first: the one that leads towards the goal. */
            bool is_nearer = path.at < target && target <= goal;
            fork_path(s, &path, is_nearer ? path.at + VP_A64_SIZE : target);
            fork_path(s, &path, is_nearer ? target : path.at + VP_A64_SIZE);
        } else if (step.flow == VP_A64_JUMP) {
            fork_path(s, &path, target);
        } else if (goes_on && step.flow != VP_A64_NEXT && goal && s->fork_count < MAX_FORKS) {
            /* The call may never return, and the code after it have another frame. So that comes last. */
            memmove(s->forks + 1, s->forks, s->fork_count++ * sizeof *s->forks);
            s->forks[0] = (struct path){path.at + VP_A64_SIZE, path.effects};
            goes_on = false;
        } else if (!goes_on && !goal && rule_by_exit(s, &path, step, out)) {
            return true;
        }
        if (!goes_on && s->fork_count == 0)
            return false;
        if (goes_on)
            path.at += VP_A64_SIZE;
        else
            path = s->forks[--s->fork_count];
    }
    return false;
}

/* The stack holds a siginfo_t and then a ucontext_t, with x0 to x30, sp and pc in a row. */
static bool signal_rule(struct search *s, uint64_t pc, bool after_call, struct vp_rule *out)
{
    enum { REGISTERS = 128 + 176 + 8 };
    const uint32_t ask_for_sigreturn = 0xd2801168; /* mov x8, #139 */
    for (uint64_t into = 0; into <= (after_call ? 0 : 2 * VP_A64_SIZE); into += VP_A64_SIZE) {
        if (fetch(s, pc - into) != ask_for_sigreturn || fetch(s, pc - into + VP_A64_SIZE) != VP_A64_SVC)
            continue;
        memset(out, 0, sizeof *out);
        out->cfa = (struct vp_saved){REGISTERS, 0, VP_ARM64_SP, VP_RECOVER_IS_OFFSET};
        out->signal_frame = true;
        for (unsigned i = 0; i <= VP_ARM64_PC; i++)
            add(out, i, VP_RECOVER_AT_OFFSET, (int64_t)i * 8);
        return true;
    }
    return false;
}

/* How far the rule holds, if another follows before the next branch; else 0. */
static uint32_t extent(struct search *s, uint64_t pc)
{
    struct vp_a64_effects effects;
    vp_a64_start(&effects);
    for (uint32_t size = VP_A64_SIZE; size <= MAX_BLOCK * VP_A64_SIZE; size += VP_A64_SIZE) {
        uint32_t word = fetch(s, pc + size - VP_A64_SIZE);
        if (vp_a64_step_of(word).flow != VP_A64_NEXT)
            break;
        vp_a64_apply(&effects, word);
        struct vp_a64_value sp = effects.of[VP_ARM64_SP];
        if (!is_on_stack(sp) || sp.offset != 0 || effects.store_count > 0 || !is_plain(effects.of[VP_X29]) ||
            !is_plain(effects.of[VP_X30]))
            return size;
    }
    return 0;
}

bool vp_arm64_derive_rule(const struct vp_bytes *code, uint64_t address, uint64_t function,
                          struct vp_rule *out)
{
    bool after_call = address % VP_A64_SIZE != 0;
    uint64_t pc = (address + VP_A64_SIZE - 1) / VP_A64_SIZE * VP_A64_SIZE;
    VP_FREED struct search *s = vp_new(struct search);
    s->code = code;
    if (signal_rule(s, pc, after_call, out))
        return true;
    enum vp_a64_flow before = after_call ? vp_a64_step_of(fetch(s, pc - VP_A64_SIZE)).flow : VP_A64_CALL;
    if (before != VP_A64_CALL && before != VP_A64_CALL_REGISTER)
        return false;
    /* What follows a call that never returns may be another function's, so its start is the safer guide. But
     * a symbol may be a mere label, and only a saved return address shows that it is not. */
    bool has_start = function && function % VP_A64_SIZE == 0 && pc > VP_A64_SIZE;
    if (!(after_call && has_start && follow(s, function, true, pc - VP_A64_SIZE, out)) &&
        !follow(s, pc, after_call, 0, out) &&
        !(!after_call && has_start && follow(s, function, false, pc, out)))
        return false;
    out->into_function = function ? (uint32_t)(address - function) : 0;
    out->to_next_rule = after_call ? 0 : extent(s, pc);
    return true;
}
