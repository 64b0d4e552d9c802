/* Rules for generated code, which is read some time after the sample that ran it. */
#include "base/clock.h"
#include "base/memory.h"
#include "process/generated_rules.h"
#include "unit/check.h"

enum { CODE = 0x10000, NONE = -1 };

static uint8_t memory[VP_CODE_LINE];
static bool process_lives;
static unsigned reads;

static bool read_memory(void *context, uint64_t address, void *out, size_t count)
{
    (void)context;
    reads++;
    return process_lives && address == CODE && count == VP_CODE_LINE && memcpy(out, memory, VP_CODE_LINE);
}

/* nop; nop; add $SIZE, %rsp; ret */
static void generate(size_t at, uint8_t size)
{
    memcpy(memory + at, (uint8_t[]){0x90, 0x90, 0x48, 0x83, 0xc4, size, 0xc3}, 7);
}

static int frame_size(struct vp_generated_rules *rules, size_t at, uint64_t time)
{
    const struct vp_rule *rule =
        vp_generated_rule(rules, &(struct vp_generated_site){vp_arch_of(VP_ABI_X86_64), read_memory,
                                                             .time = time, .address = CODE + at});
    return rule ? rule->cfa.operand - 8 : NONE;
}

/* Times from the future are their own clock, so the machine's speed has no part. */
static uint64_t at_millisecond(uint64_t number)
{
    return (UINT64_C(1) << 62) + number * VP_MILLISECOND;
}

static int start(void **state)
{
    (void)state;
    memset(memory, 0, sizeof memory);
    generate(0, 16);
    process_lives = true;
    reads = 0;
    return 0;
}

TEST(one_reading_serves_earlier_samples_and_those_of_a_process_that_has_gone)
{
    VP_SCOPED(vp_generated_rules_free) struct vp_generated_rules rules = {0};
    assert_int_equal(frame_size(&rules, 0, at_millisecond(10)), 16);
    unsigned first = reads;
    assert_int_equal(frame_size(&rules, 1, at_millisecond(9)), 16);
    assert_int_equal(reads, first);
    process_lives = false;
    assert_int_equal(frame_size(&rules, 2, at_millisecond(500)), 16);
}

TEST(new_code_beside_the_old_spoils_nothing)
{
    VP_SCOPED(vp_generated_rules_free) struct vp_generated_rules rules = {0};
    assert_int_equal(frame_size(&rules, 8, at_millisecond(10)), NONE);
    generate(8, 32);
    assert_int_equal(frame_size(&rules, 8, at_millisecond(20)), 32);
    assert_int_equal(frame_size(&rules, 0, at_millisecond(20)), 16);
}

TEST(a_sample_that_may_have_run_either_code_gets_no_rule)
{
    VP_SCOPED(vp_generated_rules_free) struct vp_generated_rules rules = {0};
    assert_int_equal(frame_size(&rules, 0, at_millisecond(10)), 16);
    generate(0, 48);
    assert_int_equal(frame_size(&rules, 0, at_millisecond(30)), NONE);
    assert_int_equal(frame_size(&rules, 1, at_millisecond(20)), NONE);
    assert_int_equal(frame_size(&rules, 0, at_millisecond(50)), 48);
}

TEST(code_that_keeps_changing_is_distrusted_even_when_it_looks_the_same)
{
    VP_SCOPED(vp_generated_rules_free) struct vp_generated_rules rules = {0};
    for (uint8_t round = 0; round < 3; round++) {
        generate(0, round % 2 ? 48 : 16);
        assert_int_equal(frame_size(&rules, 0, at_millisecond(UINT64_C(20) * round)), round ? NONE : 16);
    }
    assert_int_equal(frame_size(&rules, 0, at_millisecond(900)), NONE);
    assert_int_equal(frame_size(&rules, 0, at_millisecond(1100)), 16);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(one_reading_serves_earlier_samples_and_those_of_a_process_that_has_gone,
                               start),
        cmocka_unit_test_setup(new_code_beside_the_old_spoils_nothing, start),
        cmocka_unit_test_setup(a_sample_that_may_have_run_either_code_gets_no_rule, start),
        cmocka_unit_test_setup(code_that_keeps_changing_is_distrusted_even_when_it_looks_the_same, start),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
