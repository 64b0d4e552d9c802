#include "unwind/effects_rule.h"

#include <dwarf.h>
#include <string.h>

enum { MAX_FRAME = 1 << 30, LONGEST_EXPRESSION = 15 };

static void begin(struct vp_made_rule *out)
{
    memset(out, 0, sizeof *out); /* rules are told apart by their bytes */
    out->rule.expressions = out->expressions;
}

static void add(struct vp_rule *rule, unsigned number, struct vp_saved saved)
{
    saved.number = (uint8_t)number;
    rule->saved[rule->saved_count++] = saved;
}

static struct vp_saved simply(enum vp_recovery how, int64_t operand)
{
    return (struct vp_saved){(int32_t)operand, .how = (uint8_t)how};
}

static uint8_t *put_plus(uint8_t *at, int32_t number)
{
    *at++ = DW_OP_const4s;
    memcpy(at, &number, sizeof number);
    at[sizeof number] = DW_OP_plus;
    return at + sizeof number + 1;
}

/* What lies below the stack pointer is not copied, and would be overwritten by a signal's handler. */
static bool can_be_had(const struct vp_arch *arch, struct vp_value value)
{
    return value.kind != VP_VALUE_UNKNOWN && value.base < VP_FOLLOWED_REGISTERS &&
           (value.base != arch->sp || value.offset >= 0);
}

static struct vp_saved by_expression(struct vp_made_rule *out, struct vp_value value)
{
    size_t used = vp_rule_expression_bytes(&out->rule);
    if (sizeof out->expressions - used < LONGEST_EXPRESSION)
        return simply(VP_RECOVER_UNDEFINED, 0);
    uint8_t *start = out->expressions + used, *at = start;
    *at++ = (uint8_t)(DW_OP_breg0 + value.base);
    *at++ = 0;
    at = put_plus(at, value.offset);
    bool is_place = value.kind == VP_VALUE_LOADED_TWICE;
    if (value.kind != VP_VALUE_SUM) {
        *at++ = DW_OP_deref;
        at = put_plus(at, value.more);
    }
    return (struct vp_saved){(int32_t)used, (uint16_t)(at - start), 0,
                             is_place ? VP_RECOVER_AT_EXPRESSION : VP_RECOVER_IS_EXPRESSION};
}

static struct vp_saved recovery_of(const struct vp_arch *arch, struct vp_made_rule *out, struct vp_value cfa,
                                   struct vp_value value)
{
    if (!can_be_had(arch, value))
        return simply(VP_RECOVER_UNDEFINED, 0);
    if (vp_value_is_first(value, value.base))
        return simply(VP_RECOVER_IN_REGISTER, value.base);
    bool by_sum = cfa.kind == VP_VALUE_SUM && value.kind == VP_VALUE_LOADED && value.more == 0;
    bool by_load =
        cfa.kind == VP_VALUE_LOADED && value.kind == VP_VALUE_LOADED_TWICE && value.offset == cfa.offset;
    int64_t distance = by_sum ? (int64_t)value.offset - cfa.offset : (int64_t)value.more - cfa.more;
    return value.base == cfa.base && (by_sum || by_load) && distance == (int32_t)distance
               ? simply(VP_RECOVER_AT_OFFSET, distance)
               : by_expression(out, value);
}

bool vp_rule_by_return(const struct vp_arch *arch, const struct vp_effects *effects,
                       struct vp_value return_to, struct vp_made_rule *out)
{
    struct vp_value cfa = effects->of[arch->sp];
    if (!can_be_had(arch, cfa) || cfa.kind == VP_VALUE_LOADED_TWICE)
        return false;
    begin(out);
    out->rule.cfa = cfa.kind == VP_VALUE_SUM
                        ? (struct vp_saved){cfa.offset, 0, (uint8_t)cfa.base, VP_RECOVER_IS_OFFSET}
                        : by_expression(out, cfa);
    struct vp_saved returned = recovery_of(arch, out, cfa, return_to);
    add(&out->rule, arch->pc, returned);
    for (unsigned i = 0; i < VP_FOLLOWED_REGISTERS; i++)
        if ((arch->preserved >> i & 1) && !vp_value_is_first(effects->of[i], i))
            add(&out->rule, i, recovery_of(arch, out, cfa, effects->of[i]));
    return returned.how == VP_RECOVER_AT_OFFSET || returned.how == VP_RECOVER_IN_REGISTER;
}

static bool is_in_frame(const struct vp_arch *arch, struct vp_value value)
{
    return value.kind == VP_VALUE_SUM && value.base == arch->sp && value.offset <= 0 &&
           value.offset > -MAX_FRAME;
}

static struct vp_saved first_value_of(const struct vp_arch *arch, const struct vp_effects *effects,
                                      unsigned number, int32_t pushed)
{
    struct vp_value sp = effects->of[arch->sp];
    for (const struct vp_store *store = effects->stores; store < effects->stores + effects->store_count;
         store++)
        if (is_in_frame(arch, store->place) && vp_value_is_first(store->value, number) &&
            (!is_in_frame(arch, sp) || store->place.offset >= sp.offset))
            return simply(VP_RECOVER_AT_OFFSET, store->place.offset - pushed);
    return vp_value_is_first(effects->of[number], number) ? simply(VP_RECOVER_IN_REGISTER, number)
                                                          : simply(VP_RECOVER_UNDEFINED, 0);
}

/* A function that aligns its stack may keep the old stack pointer in its frame. */
static bool by_kept_stack_pointer(const struct vp_arch *arch, const struct vp_effects *effects,
                                  struct vp_made_rule *out)
{
    for (const struct vp_store *store = effects->stores; store < effects->stores + effects->store_count;
         store++) {
        unsigned base = store->place.base == effects->of[arch->fp].base ? arch->fp : arch->sp;
        struct vp_value from = effects->of[base], kept = store->value;
        int64_t offset = (int64_t)store->place.offset - from.offset, more = (int64_t)arch->word - kept.offset;
        struct vp_value cfa = {VP_VALUE_LOADED, base, (int32_t)offset, (int32_t)more};
        if (kept.kind != VP_VALUE_SUM || kept.base != arch->sp || from.kind != VP_VALUE_SUM ||
            from.base != store->place.base || offset != cfa.offset || more != cfa.more ||
            !can_be_had(arch, cfa))
            continue;
        begin(out);
        out->rule.cfa = by_expression(out, cfa);
        add(&out->rule, arch->pc, simply(VP_RECOVER_AT_OFFSET, -(int64_t)arch->word));
        return true;
    }
    return false;
}

bool vp_rule_by_entry(const struct vp_arch *arch, const struct vp_effects *effects, struct vp_made_rule *out)
{
    /* A frame pointer also holds where the function has moved the stack pointer in a way that was missed. */
    unsigned base =
        !vp_has_link_register(arch) && is_in_frame(arch, effects->of[arch->fp]) ? arch->fp : arch->sp;
    for (unsigned i = 0; i < VP_FOLLOWED_REGISTERS && !is_in_frame(arch, effects->of[base]); i++)
        base = is_in_frame(arch, effects->of[arch->fp]) ? arch->fp : i;
    int32_t pushed = vp_has_link_register(arch) ? 0 : (int32_t)arch->word;
    if (is_in_frame(arch, effects->of[base])) {
        begin(out);
        out->rule.cfa =
            (struct vp_saved){pushed - effects->of[base].offset, 0, (uint8_t)base, VP_RECOVER_IS_OFFSET};
        add(&out->rule, arch->pc,
            pushed ? simply(VP_RECOVER_AT_OFFSET, -pushed) : first_value_of(arch, effects, arch->link, 0));
    } else if (!pushed || !by_kept_stack_pointer(arch, effects, out)) {
        return false;
    }
    for (unsigned i = 0; i < VP_FOLLOWED_REGISTERS; i++) {
        struct vp_saved saved = first_value_of(arch, effects, i, pushed);
        if ((arch->preserved >> i & 1) && saved.how != VP_RECOVER_IN_REGISTER)
            add(&out->rule, i, saved);
    }
    return out->rule.saved[0].how != VP_RECOVER_UNDEFINED;
}
