/* Rules that are derived from random x86-64 functions, against every run that such a function can make. */
#include "unit/check.h"
#include "unwind/derive.h"
#include "unwind/x86/registers.h"

enum { LEAF = 0x40, START = 0x80, SIZE = 0x200, MAX_STEPS = 12, SLOT = 16, MAX_SLOTS = 63 };
enum kind { GROW, SHRINK, CALL, CALL_INDIRECTLY, BRANCH, WORK, KINDS, RETURN = KINDS };

struct step {
    enum kind kind;
    unsigned target, address;
    /* Bit n: a frame of n slots can be had before this step; and leads to a return that leaves none. */
    uint64_t reached, returns;
};

struct function {
    struct step steps[MAX_STEPS];
    unsigned count;
    uint8_t code[SIZE];
};

static void assemble(struct function *f)
{
    static const struct {
        uint8_t length, bytes[5];
    } forms[] = {[GROW] = {4, {0x48, 0x83, 0xec, SLOT}},
                 [SHRINK] = {4, {0x48, 0x83, 0xc4, SLOT}},
                 [CALL] = {5, {0xe8}},
                 [CALL_INDIRECTLY] = {2, {0xff, 0xd0}},
                 [BRANCH] = {2, {0x75}},
                 [WORK] = {2, {0xff, 0xc8}},
                 [RETURN] = {1, {0xc3}}};
    memset(f->code, 0xcc, sizeof f->code);
    f->code[LEAF] = 0xc3;
    for (unsigned i = 0, at = START; i < f->count; at += forms[f->steps[i++].kind].length) {
        f->steps[i].address = at;
        memcpy(f->code + at, forms[f->steps[i].kind].bytes, forms[f->steps[i].kind].length);
    }
    for (const struct step *step = f->steps; step < f->steps + f->count; step++) {
        if (step->kind == BRANCH)
            f->code[step->address + 1] = (uint8_t)(f->steps[step->target].address - step[1].address);
        if (step->kind == CALL)
            memcpy(f->code + step->address + 1, &(uint32_t){LEAF - step[1].address}, sizeof(uint32_t));
    }
}

static void find_runs(struct function *f)
{
    f->steps[0].reached = f->steps[f->count - 1].returns = 1;
    for (unsigned round = 0; round < 2 * MAX_SLOTS; round++) {
        for (struct step *step = f->steps; step->kind != RETURN; step++) {
            unsigned more = step->kind == GROW, fewer = step->kind == SHRINK;
            step[1].reached |= step->reached << more >> fewer;
            step->returns |= step[1].returns >> more << fewer;
            if (step->kind == BRANCH) {
                f->steps[step->target].reached |= step->reached;
                step->returns |= f->steps[step->target].returns;
            }
        }
    }
}

static struct function draw(uint64_t *seed)
{
    struct function f = {.count = 4 + random_below(seed, MAX_STEPS - 3)};
    for (unsigned i = 0; i < f.count; i++)
        f.steps[i] = (struct step){.kind = random_below(seed, KINDS), .target = random_below(seed, f.count)};
    f.steps[f.count - 1].kind = RETURN;
    assemble(&f);
    find_runs(&f);
    return f;
}

/* The frames that the rule for that step allows, as in `reached`; 0 if there is no rule. */
static uint64_t derived_frame(const struct function *f, unsigned number, bool is_call, bool is_named)
{
    struct vp_code_source code = {.bytes = vp_bytes_of_memory(f->code, sizeof f->code)};
    struct vp_made_rule made;
    if (!vp_derive_rule(vp_arch_of(VP_ABI_X86_64), &code, f->steps[number + is_call].address - is_call,
                        is_call, is_named ? START : 0, &made))
        return 0;
    assert_int_equal(made.rule.cfa.number, VP_RSP);
    assert_in_range(made.rule.cfa.operand, 8, MAX_SLOTS * SLOT);
    return UINT64_C(1) << (made.rule.cfa.operand - 8) / SLOT;
}

TEST(a_rule_holds_for_every_run_through_its_address)
{
    uint64_t seed = 22;
    unsigned with_rule = 0, with_several_frames = 0;
    for (unsigned round = 0; round < 20000; round++) {
        struct function f = draw(&seed);
        for (unsigned i = 0; i < f.count; i++) {
            uint64_t frames = f.steps[i].reached & f.steps[i].returns;
            bool calls = f.steps[i].kind == CALL || f.steps[i].kind == CALL_INDIRECTLY;
            for (unsigned way = 0; frames && way < (calls ? 4 : 2); way++) {
                uint64_t derived = derived_frame(&f, i, way / 2, way % 2);
                assert_int_equal(derived, derived ? frames : 0);
                with_rule += derived != 0;
                with_several_frames += (frames & (frames - 1)) != 0;
            }
        }
    }
    assert_true(with_rule > 50000 && with_several_frames > 1500);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_rule_holds_for_every_run_through_its_address),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
