/* A rule comes from following the code, either from the address to a return, or from the function's start to
 * the address. Ways through a function nearly always agree on its frame; where they do not, there is no rule
 * by the stack pointer. The stack has no part in this, so a stale return address in it cannot mislead. */
#include "unwind/derive.h"

#include "base/memory.h"
#include "unwind/effects_rule.h"
#include "unwind/follow.h"
#include "unwind/starts.h"

enum { MAX_INSTRUCTIONS = 8192, MAX_IN_CALLEES = 16384, MAX_NESTING = 6, MAX_BLOCK = 128, MAX_GUESSES = 3 };

struct place {
    const struct vp_arch *arch;
    struct vp_code code;
    uint64_t pc;
    bool is_call; /* before the pc */
    const struct vp_code_source *source;
    struct vp_map fates, popped; /* of callees */
    unsigned callees_budget, nesting;
};

/* Each search here starts with this. */
struct search_for_place {
    struct vp_code_search search;
    struct place *place;
};

/* ---- Whether a callee returns ---- */

enum fate { RETURNS = 1, NEVER_RETURNS, MAY_RETURN };

struct callee {
    struct search_for_place base;
    enum fate fate;
    unsigned popped;
};

static bool may_return(struct vp_code_search *search, uint64_t function, unsigned *popped);

static void begin_callee(struct vp_code_search *search, const struct vp_way *first)
{
    (void)first;
    ((struct callee *)search)->fate = NEVER_RETURNS;
}

static enum vp_verdict look_for_exit(struct vp_code_search *search, const struct vp_way *way,
                                     const struct vp_executed *done)
{
    struct callee *callee = (struct callee *)search;
    const struct vp_arch *arch = search->arch;
    struct vp_value sp = way->effects.of[arch->sp];
    bool is_lost = done->flow == VP_FLOW_TRAP && !vp_code_fetch(search->code, way->at, &(uint8_t){0}, 1);
    if (done->flow == VP_FLOW_COMPUTED_JUMP || done->flow == VP_FLOW_TAIL_CALL || is_lost)
        callee->fate = MAY_RETURN;
    if (done->flow != VP_FLOW_RETURN)
        return VP_GO_ON;
    bool is_balanced =
        vp_value_equal(sp, vp_register_plus(arch->sp, vp_has_link_register(arch) ? 0 : (int32_t)arch->word));
    callee->fate = is_balanced ? RETURNS : MAY_RETURN;
    callee->popped = done->arguments_popped;
    return VP_STOP;
}

static enum fate fate_of(struct place *place, uint64_t function)
{
    const struct vp_code_source *source = place->source;
    enum fate known = function ? (enum fate)vp_map_get(&place->fates, function) : MAY_RETURN;
    if (known)
        return known;
    if (source->never_returns && source->never_returns(source->context, function))
        return NEVER_RETURNS;
    if (place->nesting == MAX_NESTING)
        return MAY_RETURN;
    vp_map_put(&place->fates, function, MAY_RETURN); /* for its calls of itself */
    struct callee callee = {{{place->arch, &place->code, &place->callees_budget, look_for_exit, begin_callee,
                              .may_return = may_return},
                             place},
                            .fate = MAY_RETURN};
    struct vp_way first = vp_way_from(place->arch, function, false, 0);
    place->nesting++;
    vp_follow(&callee.base.search, &first);
    place->nesting--;
    vp_map_free(&callee.base.search.reached);
    if (callee.fate == NEVER_RETURNS && !callee.base.search.is_exhausted)
        callee.fate = MAY_RETURN;
    vp_map_put(&place->fates, function, callee.fate);
    if (callee.popped)
        vp_map_put(&place->popped, function, callee.popped);
    return callee.fate;
}

static bool may_return(struct vp_code_search *search, uint64_t function, unsigned *popped)
{
    struct place *place = ((struct search_for_place *)search)->place;
    bool may = fate_of(place, function) != NEVER_RETURNS;
    *popped = (unsigned)vp_map_get(&place->popped, function);
    return may;
}

/* ---- From the address to a return ---- */

struct onward {
    struct search_for_place base;
    struct vp_made_rule *rule;
    bool found, disagrees, jumps_in_frame;
    unsigned first_calls, calls; /* that the first way had passed, and the way that was found */
};

/* Functions make a frame before they call. A way that seems to have done without has most likely run on into
 * the next function, unless the callee is seen to return. */
static bool has_left_function(const struct onward *onward, const struct vp_way *way)
{
    const struct vp_arch *arch = onward->base.search.arch;
    struct vp_value cfa = way->effects.of[arch->sp];
    if (cfa.kind != VP_VALUE_SUM || cfa.base != arch->sp || way->highest_count == 0 ||
        (int64_t)cfa.offset - way->highest_sp > (vp_has_link_register(arch) ? 0 : arch->word))
        return false;
    for (size_t i = 0; i < way->highest_count; i++)
        if (i == VP_REMEMBERED_CALLS || fate_of(onward->base.place, way->highest_targets[i]) != RETURNS)
            return true;
    return false;
}

static enum vp_verdict look_for_return(struct vp_code_search *search, const struct vp_way *way,
                                       const struct vp_executed *done)
{
    struct onward *onward = (struct onward *)search;
    const struct vp_arch *arch = search->arch;
    onward->jumps_in_frame |= done->flow == VP_FLOW_COMPUTED_JUMP && way->calls == onward->first_calls &&
                              vp_value_is_first(way->effects.of[arch->sp], arch->sp);
    if (done->flow != VP_FLOW_RETURN && done->flow != VP_FLOW_TAIL_CALL)
        return VP_GO_ON;
    /* What the ways that avoid such a loop have found may hold for no real run. */
    onward->disagrees |= search->has_loop && way->effects.of[arch->sp].base >= VP_VALUE_OPAQUE;
    struct vp_made_rule rule;
    if ((onward->found && way->calls > onward->calls) ||
        !vp_rule_by_return(arch, &way->effects, done->return_to, &rule) || has_left_function(onward, way))
        return VP_DEAD_END;
    const struct vp_saved *first = &onward->rule->rule.cfa, *cfa = &rule.rule.cfa;
    if (onward->found)
        onward->disagrees |=
            cfa->how == first->how && cfa->number == first->number && cfa->operand != first->operand;
    else
        vp_made_rule_copy(onward->rule, &rule);
    onward->calls = way->calls;
    onward->found = true;
    return VP_FOUND;
}

static void begin_onward(struct vp_code_search *search, const struct vp_way *first)
{
    struct onward *onward = (struct onward *)search;
    onward->found = onward->disagrees = onward->jumps_in_frame = false;
    onward->first_calls = first->calls;
}

/* ---- From the function's start to the address ---- */

/* Jump tables are not read, so the address itself may be out of reach. */
enum nearness {
    NOT_FOUND,
    AT_COMPUTED_JUMP, /* the address also leads to one, as in an interpreter's threaded code */
    ON_ITS_WAY,       /* at code that the address leads to */
    AT_ADDRESS,
};

struct inward {
    struct search_for_place base;
    const struct onward *onward; /* NULL if that search is still to come */
    enum nearness nearness;
    bool jumps_disagree, has_frame;
    struct vp_effects effects;
};

static void note(struct inward *inward, const struct vp_way *way, enum nearness nearness)
{
    const struct vp_arch *arch = inward->base.search.arch;
    struct vp_value *sp = &inward->effects.of[arch->sp];
    bool disagrees = nearness == inward->nearness && !vp_value_equal(way->effects.of[arch->sp], *sp);
    inward->jumps_disagree |= disagrees && nearness == AT_COMPUTED_JUMP;
    if (disagrees && nearness == AT_ADDRESS)
        *sp = (struct vp_value){0};
    if (nearness <= inward->nearness)
        return;
    inward->nearness = nearness;
    inward->effects = way->effects;
    inward->has_frame = vp_may_call(arch, &way->effects);
}

static enum vp_verdict look_for_address(struct vp_code_search *search, const struct vp_way *way,
                                        const struct vp_executed *done)
{
    struct inward *inward = (struct inward *)search;
    const struct place *place = inward->base.place;
    const struct onward *onward = inward->onward;
    struct vp_value sp = way->effects.of[search->arch->sp];
    if (sp.kind == VP_VALUE_SUM && sp.base == search->arch->sp && sp.offset > 0)
        return VP_DEAD_END;
    uint64_t next = way->at + done->length;
    bool goes_on = done->flow >= VP_FLOW_NEXT && done->flow <= VP_FLOW_BRANCH;
    if (place->is_call ? done->flow == VP_FLOW_CALL && next == place->pc
                       : ((goes_on || done->flow == VP_FLOW_CALL) && next == place->pc) ||
                             (done->flow != VP_FLOW_CALL && done->target == place->pc)) {
        note(inward, way, AT_ADDRESS);
        return VP_FOUND;
    }
    if (onward && goes_on && vp_reached_in_same_frame(&onward->base.search, next, onward->first_calls))
        note(inward, way, ON_ITS_WAY);
    else if (onward && onward->jumps_in_frame && done->flow == VP_FLOW_COMPUTED_JUMP)
        note(inward, way, AT_COMPUTED_JUMP);
    return VP_GO_ON;
}

static void begin_inward(struct vp_code_search *search, const struct vp_way *first)
{
    struct inward *inward = (struct inward *)search;
    inward->nearness = NOT_FOUND;
    inward->jumps_disagree = false;
    if (!inward->base.place->is_call && first->at == inward->base.place->pc)
        note(inward, first, AT_ADDRESS);
}

static bool by_start(struct place *place, uint64_t start, const struct onward *onward, bool needs_frame,
                     struct vp_made_rule *out)
{
    struct inward inward = {{{place->arch, &place->code, &(unsigned){MAX_INSTRUCTIONS}, look_for_address,
                              begin_inward, .may_return = may_return},
                             place},
                            .onward = onward};
    struct vp_way first = vp_way_from(place->arch, start, false, 0);
    bool found = vp_follow(&inward.base.search, &first) && inward.nearness != NOT_FOUND;
    vp_map_free(&inward.base.search.reached);
    if (inward.nearness == AT_COMPUTED_JUMP)
        found &= !inward.jumps_disagree && !vp_is_in_epilogue(place->arch, &place->code, place->pc);
    return found && (inward.has_frame || !needs_frame) && vp_rule_by_entry(place->arch, &inward.effects, out);
}

static bool by_guessed_start(struct place *place, const struct onward *onward, struct vp_made_rule *out)
{
    uint64_t starts[MAX_GUESSES];
    size_t count =
        vp_guess_starts(place->arch, &place->code, place->pc - place->is_call, starts, MAX_GUESSES);
    for (size_t i = 0; i < count; i++)
        if (by_start(place, starts[i], onward, place->is_call, out))
            return true;
    return false;
}

/* ---- The choice ---- */

/* What follows a call that never returns may be another function's, so for a call the start is the safer
 * guide. But a symbol may be a mere label, and only a frame shows that it is not. */
static bool find_rule(struct place *place, uint64_t callee, uint64_t function, struct vp_made_rule *out)
{
    const struct vp_arch *arch = place->arch;
    struct onward onward = {{{arch, &place->code, &(unsigned){MAX_INSTRUCTIONS}, look_for_return,
                              begin_onward, .may_return = may_return},
                             place},
                            .rule = out};
    struct vp_way first = vp_way_from(arch, place->pc, place->is_call, callee);
    bool found = place->is_call && function && by_start(place, function, NULL, true, out);
    bool is_certain = false;
    if (!found && (found = vp_follow(&onward.base.search, &first) && onward.found && !onward.disagrees))
        is_certain = onward.calls == 0;
    onward.jumps_in_frame &= function != 0; /* any function before this one may have such a jump */
    found = found || (function && by_start(place, function, &onward, false, out)) ||
            (!function && by_guessed_start(place, &onward, out));
    vp_map_free(&onward.base.search.reached);
    vp_map_free(&place->fates);
    vp_map_free(&place->popped);
    out->rule.origin = is_certain ? VP_RULE_DERIVED : VP_RULE_PRESUMED;
    return found;
}

static bool changes_rule(const struct vp_arch *arch, const struct vp_rule *rule,
                         const struct vp_effects *effects)
{
    unsigned base = rule->cfa.how == VP_RECOVER_IS_OFFSET ? rule->cfa.number : arch->sp;
    bool has_link = vp_has_link_register(arch);
    const unsigned watched[] = {arch->sp, base, has_link ? arch->fp : base, has_link ? arch->link : base};
    for (size_t i = 0; i < VP_COUNT(watched); i++)
        if (!vp_value_is_first(effects->of[watched[i]], watched[i]))
            return true;
    return has_link && effects->store_count > 0;
}

/* How far the rule holds, if another follows before the next branch; else 0. */
static uint32_t extent(struct place *place, const struct vp_rule *rule)
{
    struct vp_effects effects;
    vp_effects_start(&effects);
    for (uint32_t count = 0, size = 0; count < MAX_BLOCK; count++) {
        struct vp_executed done = place->arch->execute(&place->code, place->pc + size, &effects);
        size += done.length;
        if (done.flow != VP_FLOW_NEXT && done.flow != VP_FLOW_PADDING)
            break;
        if (changes_rule(place->arch, rule, &effects))
            return size;
    }
    return 0;
}

bool vp_derive_signal_rule(const struct vp_arch *arch, const struct vp_bytes *code, uint64_t address,
                           bool is_call, struct vp_made_rule *out)
{
    memset(out, 0, sizeof *out);
    return arch->signal_rule &&
           arch->signal_rule(&(struct vp_code){.bytes = code}, address + is_call, is_call, &out->rule);
}

bool vp_derive_rule(const struct vp_arch *arch, const struct vp_code_source *code, uint64_t address,
                    bool is_call, uint64_t function, struct vp_made_rule *out)
{
    struct place place = {arch, {.bytes = &code->bytes},         address + is_call, is_call,
                          code, .callees_budget = MAX_IN_CALLEES};
    if (place.pc % arch->alignment != 0)
        return false;
    memset(out, 0, sizeof *out);
    if (arch->signal_rule && arch->signal_rule(&place.code, place.pc, is_call, &out->rule))
        return true;
    uint8_t before[VP_CALL_BYTES] = {0};
    int64_t displacement = 0;
    /* A call may be the first instruction of all. */
    for (size_t skipped = 0; is_call && skipped < sizeof before; skipped++)
        if (vp_code_fetch(&place.code, place.pc - sizeof before + skipped, before + skipped,
                          sizeof before - skipped))
            break;
    enum vp_call call = is_call ? arch->call_before(before, &displacement) : VP_CALL_INDIRECT;
    if (call == VP_CALL_NONE ||
        !find_rule(&place, call == VP_CALL_DIRECT ? place.pc + (uint64_t)displacement : 0,
                   function % arch->alignment ? 0 : function, out))
        return false;
    out->rule.into_function = function ? (uint32_t)(address - function) : 0;
    out->rule.to_next_rule = is_call ? 0 : extent(&place, &out->rule);
    return true;
}
