#include "unwind/starts.h"

#include "base/memory.h"
#include "unwind/effects_rule.h"
#include "unwind/follow.h"

enum { LONGEST_FUNCTION = 16384, LONGEST_EPILOGUE = 256, MAX_PROLOGUE = 160, MAX_TRIED = 16384 };

bool vp_may_call(const struct vp_arch *arch, const struct vp_effects *effects)
{
    struct vp_made_rule made;
    if (!vp_rule_by_entry(arch, effects, &made))
        return false;
    if (vp_has_link_register(arch))
        return vp_rule_saved(&made.rule, arch->pc)->how == VP_RECOVER_AT_OFFSET;
    struct vp_value sp = effects->of[arch->sp];
    return sp.base != arch->sp ||
           (sp.offset < 0 && (sp.offset - (int32_t)arch->word) % (int32_t)arch->call_alignment == 0);
}

/* The instructions that nothing is sure to run into. */
typedef VP_VEC(uint64_t) roots;

/* Instructions of any length fall into step after a few, wherever their reading starts. `branched`, if given,
 * gets the targets of branches. */
static void sweep(const struct vp_arch *arch, struct vp_code *code, uint64_t last, uint64_t reach, roots *out,
                  struct vp_map *branched)
{
    uint64_t at = last - VP_MIN(last, reach);
    at -= at % arch->alignment;
    while (at < last && !vp_code_fetch(code, at, &(uint8_t){0}, 1))
        at = VP_MIN(at - at % VP_CODE_LINE + VP_CODE_LINE, last);
    struct vp_effects effects;
    vp_effects_start(&effects);
    for (bool is_root = true; at <= last;) {
        struct vp_executed done = arch->execute(code, at, &effects);
        if (is_root && done.flow != VP_FLOW_PADDING && done.flow != VP_FLOW_TRAP)
            vp_vec_push(out, at);
        if (done.flow == VP_FLOW_BRANCH && branched)
            vp_map_put(branched, done.target, 1);
        is_root =
            done.flow == VP_FLOW_PADDING ? is_root : done.flow != VP_FLOW_NEXT && done.flow != VP_FLOW_BRANCH;
        at += done.length;
    }
}

/* For an ABI in which no alignment tells a frame from arguments that are pushed. Room for those is made
 * before the pushes, and for a frame after them; and a register is saved in order to be used. */
static bool saves_registers(const struct vp_arch *arch, struct vp_effects effects)
{
    int32_t word = (int32_t)arch->word, offset = -word;
    bool uses_one = false;
    const struct vp_store *store;
    for (; (store = vp_store_at(&effects, vp_register_plus(arch->sp, offset))); offset -= word) {
        unsigned saved = store->value.base;
        if (!vp_value_is_first(store->value, saved) || !(arch->preserved >> saved & 1))
            break;
        uses_one |= !vp_value_is_first(effects.of[saved], saved);
    }
    struct vp_value sp = effects.of[arch->sp];
    return sp.base != arch->sp || uses_one || (!store && offset < -word && sp.offset <= offset);
}

struct prologue {
    struct vp_code_search search;
    bool makes_frame, is_refuted;
};

static void begin(struct vp_code_search *search, const struct vp_way *first)
{
    (void)first;
    struct prologue *prologue = (struct prologue *)search;
    prologue->makes_frame = prologue->is_refuted = false;
}

/* From within a function, the first calls seem to be made with no frame, or the stack to rise. */
static enum vp_verdict look_at_calls(struct vp_code_search *search, const struct vp_way *way,
                                     const struct vp_executed *done)
{
    struct prologue *prologue = (struct prologue *)search;
    const struct vp_arch *arch = search->arch;
    struct vp_value sp = way->effects.of[arch->sp];
    bool leaves = done->flow == VP_FLOW_RETURN || done->flow == VP_FLOW_TAIL_CALL;
    bool calls = done->flow == VP_FLOW_CALL || done->flow == VP_FLOW_COMPUTED_JUMP;
    bool has_frame = calls && vp_may_call(arch, &way->effects) &&
                     (arch->call_alignment > arch->word || saves_registers(arch, way->effects));
    prologue->makes_frame |= has_frame;
    prologue->is_refuted |= (done->flow == VP_FLOW_CALL && !has_frame) ||
                            (sp.base == arch->sp && sp.offset > (leaves ? (int32_t)arch->word : 0));
    /* A jump before any frame leads to a function that has a start of its own. */
    bool is_stub = done->flow == VP_FLOW_JUMP && vp_value_is_first(sp, arch->sp);
    return calls || is_stub || prologue->is_refuted ? VP_DEAD_END : VP_GO_ON;
}

static bool is_prologue(const struct vp_arch *arch, struct vp_code *code, uint64_t start, unsigned *tried)
{
    unsigned budget = MAX_PROLOGUE;
    struct prologue prologue = {{arch, code, &budget, look_at_calls, .begin = begin}, .makes_frame = false};
    struct vp_way first = vp_way_from(arch, start, false, 0);
    bool followed = vp_follow(&prologue.search, &first);
    vp_map_free(&prologue.search.reached);
    *tried += MAX_PROLOGUE - budget;
    return followed && prologue.makes_frame && !prologue.is_refuted;
}

size_t vp_guess_starts(const struct vp_arch *arch, struct vp_code *code, uint64_t address, uint64_t *out,
                       size_t most)
{
    VP_FREED roots candidates = {0};
    VP_SCOPED(vp_map_free) struct vp_map branched = {0};
    sweep(arch, code, address, LONGEST_FUNCTION, &candidates, &branched);
    size_t count = 0;
    unsigned tried = 0;
    for (size_t i = candidates.count; i-- > 0 && count < most && tried < MAX_TRIED;)
        if (!vp_map_get(&branched, candidates.at[i]) && is_prologue(arch, code, candidates.at[i], &tried))
            out[count++] = candidates.at[i];
    return count;
}

bool vp_is_in_epilogue(const struct vp_arch *arch, struct vp_code *code, uint64_t pc)
{
    VP_FREED roots blocks = {0};
    sweep(arch, code, pc, LONGEST_EPILOGUE, &blocks, NULL);
    struct vp_effects effects;
    vp_effects_start(&effects);
    uint64_t at = blocks.count > 0 ? blocks.at[blocks.count - 1] : pc + 1;
    while (at < pc)
        at += arch->execute(code, at, &effects).length;
    struct vp_value sp = effects.of[arch->sp];
    return at != pc || sp.kind != VP_VALUE_SUM || sp.base != arch->sp || sp.offset > 0;
}
