#include "unwind/follow.h"

#include "base/memory.h"

enum {
    MAX_WAYS = 96,
    MAX_LOOPS = 4,
    LOOK_ON = 192, /* instructions, after a find */
    MAX_OPAQUE = 200,
};

struct following {
    struct vp_code_search *search;
    uint64_t start;
    struct vp_way ways[MAX_WAYS];
    uint8_t order[MAX_WAYS]; /* of those that wait; the rest of it lists the free ones */
    size_t waiting;
    bool gave_up_way;
    uint64_t loops[MAX_LOOPS]; /* where the stack pointer differs from one round to the next */
    size_t loop_count;
};

/* How a way came to an instruction. */
union arrival {
    struct {
        int32_t sp_offset;
        uint8_t sp_base, calls;
        bool keeps_fp, is_set;
    };
    uint64_t packed;
};

static void pass_call(const struct vp_arch *arch, struct vp_way *way, uint64_t target)
{
    for (unsigned i = 0; i < VP_FOLLOWED_REGISTERS; i++)
        if (i != arch->sp && !(arch->preserved >> i & 1))
            way->effects.of[i] = (struct vp_value){0};
    way->calls++;
    way->callee = target;
    struct vp_value sp = way->effects.of[arch->sp];
    if (sp.kind != VP_VALUE_SUM || sp.base != arch->sp || (way->highest_count && sp.offset < way->highest_sp))
        return;
    way->highest_count = sp.offset == way->highest_sp ? way->highest_count : 0;
    way->highest_sp = sp.offset;
    way->highest_targets[way->highest_count++ % VP_REMEMBERED_CALLS] = target;
}

struct vp_way vp_way_from(const struct vp_arch *arch, uint64_t address, bool after_call, uint64_t callee)
{
    struct vp_way way = {.at = address};
    vp_effects_start(&way.effects);
    if (after_call)
        pass_call(arch, &way, callee);
    return way;
}

static void lose_sp(const struct vp_arch *arch, struct vp_way *way)
{
    way->effects.of[arch->sp] = way->opaque < MAX_OPAQUE
                                    ? vp_register_plus(VP_VALUE_OPAQUE + way->opaque++, 0)
                                    : (struct vp_value){0};
}

/* When there is no room, the way with the most calls is given up. */
static void queue(struct following *f, const struct vp_way *way, uint64_t address)
{
    size_t place = f->waiting;
    f->gave_up_way |= place == MAX_WAYS;
    while (place > 0 && f->ways[f->order[place - 1]].calls > way->calls)
        place--;
    if (place == MAX_WAYS)
        return;
    f->waiting -= f->waiting == MAX_WAYS;
    uint8_t slot = f->order[f->waiting];
    memmove(f->order + place + 1, f->order + place, f->waiting++ - place);
    f->order[place] = slot;
    f->ways[slot] = *way;
    f->ways[slot].at = address;
}

static void take(struct following *f, struct vp_way *out)
{
    uint8_t slot = f->order[0];
    memmove(f->order, f->order + 1, --f->waiting);
    f->order[f->waiting] = slot;
    *out = f->ways[slot];
}

enum novelty { NEW, DONE_WITH, LOOP };

/* Ways that meet have the same frame, unless a loop moves the stack pointer, or one of them has run on past a
 * call that never returns. A way that has lost the stack pointer goes on where others knew it, since what
 * they found may not hold for it. */
static enum novelty arrive(struct following *f, struct vp_way *way)
{
    const struct vp_arch *arch = f->search->arch;
    for (size_t i = 0; i < f->loop_count; i++)
        if (f->loops[i] == way->at)
            lose_sp(arch, way);
    uint64_t callee = way->callee;
    way->callee = 0;
    unsigned popped = 0;
    if (callee && f->search->may_return && !f->search->may_return(f->search, callee, &popped))
        return DONE_WITH;
    struct vp_value *top = &way->effects.of[arch->sp];
    if (popped && (top->kind != VP_VALUE_SUM || __builtin_add_overflow(top->offset, popped, &top->offset)))
        lose_sp(arch, way);
    struct vp_value sp = *top;
    union arrival before = {.packed = vp_map_get(&f->search->reached, way->at)};
    union arrival now = {{sp.offset, sp.kind == VP_VALUE_SUM ? (uint8_t)sp.base : VP_VALUE_OPAQUE,
                          (uint8_t)VP_MIN(way->calls, (unsigned)UINT8_MAX),
                          vp_value_is_first(way->effects.of[arch->fp], arch->fp), true}};
    bool spoils = before.is_set && before.sp_base == arch->sp && now.sp_base >= VP_VALUE_OPAQUE;
    if (spoils && way->at == f->start)
        return LOOP;
    if (!before.is_set || spoils) {
        vp_map_put(&f->search->reached, way->at, now.packed);
        return NEW;
    }
    bool moves =
        now.sp_base < VP_VALUE_ZERO && now.sp_base == before.sp_base && now.sp_offset != before.sp_offset;
    return moves ? LOOP : DONE_WITH;
}

/* Gives the address of a loop that it did not know of, or 0. */
static uint64_t follow_once(struct following *f, const struct vp_way *first)
{
    struct vp_code_search *search = f->search;
    const struct vp_arch *arch = search->arch;
    struct vp_way way = *first;
    unsigned count = 0, most = UINT32_MAX;
    for (; *search->budget > 0 && count < most; count++) {
        --*search->budget;
        enum novelty novelty = arrive(f, &way);
        if (novelty == LOOP)
            return way.at;
        struct vp_executed done = {0};
        enum vp_verdict verdict = VP_DEAD_END;
        if (novelty == NEW) {
            done = arch->execute(search->code, way.at, &way.effects);
            if (way.effects.of[arch->sp].kind == VP_VALUE_UNKNOWN)
                lose_sp(arch, &way);
            if (done.flow == VP_FLOW_CALL)
                pass_call(arch, &way, done.target);
            verdict = search->visit(search, &way, &done);
        }
        most = verdict == VP_STOP ? 0 : verdict == VP_FOUND ? VP_MIN(most, count + LOOK_ON) : most;
        enum vp_flow flow = verdict == VP_GO_ON || verdict == VP_FOUND ? done.flow : VP_FLOW_TRAP;
        way.at += done.length;
        if (flow == VP_FLOW_NEXT || flow == VP_FLOW_PADDING)
            continue;
        if (flow == VP_FLOW_BRANCH || flow == VP_FLOW_JUMP)
            queue(f, &way, done.target);
        if (flow == VP_FLOW_BRANCH || flow == VP_FLOW_CALL)
            queue(f, &way, way.at);
        if (f->waiting == 0) {
            search->is_exhausted = !f->gave_up_way;
            break;
        }
        take(f, &way);
    }
    return 0;
}

bool vp_follow(struct vp_code_search *search, const struct vp_way *first)
{
    VP_FREED struct following *f = vp_realloc(NULL, 1, sizeof *f);
    f->search = search;
    f->start = first->at;
    for (f->loop_count = 0;; f->loop_count++) {
        for (size_t i = 0; i < MAX_WAYS; i++)
            f->order[i] = (uint8_t)i;
        f->waiting = 0;
        f->gave_up_way = search->is_exhausted = false;
        search->has_loop = f->loop_count > 0;
        vp_map_free(&search->reached);
        search->begin(search, first);
        uint64_t loop = follow_once(f, first);
        if (!loop || f->loop_count == MAX_LOOPS)
            return !loop;
        f->loops[f->loop_count] = loop;
    }
}

bool vp_reached_in_same_frame(const struct vp_code_search *search, uint64_t address, unsigned calls)
{
    union arrival arrival = {.packed = vp_map_get(&search->reached, address)};
    return arrival.keeps_fp && arrival.sp_base == search->arch->sp && arrival.sp_offset == 0 &&
           arrival.calls <= calls;
}
