/* The unwinder on arm64, on stacks that the test builds: root calls outer, which calls middle, which calls
 * leaf. */
#include "base/memory.h"
#include "unit/check.h"
#include "unwind/arm64/registers.h"
#include "unwind/unwind.h"

enum { ROOT, OUTER, MIDDLE, LEAF, FUNCTIONS, SIZE = 0x100, CALL = 0x40, WORDS = 256 };

struct function {
    bool has_rule, has_frame, sets_frame_pointer;
    int32_t size, record; /* of its frame; and where in that it saves x29 and x30 */
};

static struct {
    uint64_t code, stack_address, words[WORDS];
    struct function functions[FUNCTIONS];
    struct vp_registers registers;
} scene;
static struct vp_trace trace;

static uint64_t return_to(unsigned function)
{
    return scene.code + (uint64_t)function * SIZE + CALL + 4;
}

static bool is_code(void *context, uint64_t address)
{
    (void)context;
    return address - scene.code < (uint64_t)FUNCTIONS * SIZE;
}

static uint64_t function_start(void *context, uint64_t address)
{
    return is_code(context, address) ? address - address % SIZE : 0;
}

static const struct vp_rule *rule_at(void *context, uint64_t address, bool is_call, enum vp_stack_end *why)
{
    (void)is_call;
    static struct vp_rule rule;
    *why = is_code(context, address) ? VP_END_NO_UNWIND_INFO : VP_END_NO_MAPPING;
    const struct function *f =
        is_code(context, address) ? &scene.functions[(address - scene.code) / SIZE] : NULL;
    if (!f || !f->has_rule)
        return NULL;
    rule = (struct vp_rule){.cfa = {f->size, 0, VP_ARM64_SP, VP_RECOVER_IS_OFFSET},
                            .outermost = f == scene.functions,
                            .saved_count = 2,
                            .saved = {{f->record + 8 - f->size, 0, VP_ARM64_PC, VP_RECOVER_AT_OFFSET},
                                      {f->record - f->size, 0, VP_X29, VP_RECOVER_AT_OFFSET}}};
    if (!f->has_frame) {
        rule.saved_count = 1;
        rule.saved[0] = (struct vp_saved){VP_X30, 0, VP_ARM64_PC, VP_RECOVER_IN_REGISTER};
    }
    return &rule;
}

/* Each function has one call, through a register. */
static bool read_code(void *context, uint64_t address, void *out, size_t count)
{
    (void)context;
    uint32_t words[] = {0xd503201f, address % SIZE == CALL - 4 ? 0xd63f0000 : 0xd503201f};
    return memcpy(out, words, count);
}

static void build(uint64_t *seed, unsigned address_bits)
{
    uint64_t sp = (scene.stack_address = (UINT64_C(1) << address_bits) - 0x10000) + sizeof scene.words,
             fp = 0;
    scene.code = (UINT64_C(1) << address_bits) / 3 / 0x1000 * 0x1000;
    memset(scene.words, 0, sizeof scene.words);
    for (unsigned i = OUTER; i < FUNCTIONS; i++) {
        const struct function *f = &scene.functions[i];
        sp -= (uint64_t)f->size;
        if (!f->has_frame)
            continue;
        uint64_t *record = &scene.words[(sp + (uint64_t)f->record - scene.stack_address) / 8];
        record[0] = fp;
        record[1] = return_to(i - 1) | (random_next(seed) << address_bits & ((UINT64_C(1) << 55) - 1));
        fp = f->sets_frame_pointer ? sp + (uint64_t)f->record : fp;
    }
    scene.registers = (struct vp_registers){.abi = VP_ABI_ARM64};
    vp_register_set(&scene.registers, VP_ARM64_PC, return_to(LEAF) + 8);
    vp_register_set(&scene.registers, VP_ARM64_SP, sp);
    vp_register_set(&scene.registers, VP_X29, fp);
    vp_register_set(&scene.registers, VP_X30,
                    return_to(scene.functions[LEAF].has_frame && random_below(seed, 2) ? LEAF : MIDDLE));
}

static void draw_functions(uint64_t *seed)
{
    for (unsigned i = ROOT; i < FUNCTIONS; i++) {
        uint32_t slots = 1 + random_below(seed, 8);
        scene.functions[i] = (struct function){true, i < LEAF || random_below(seed, 2), random_below(seed, 2),
                                               16 * (int32_t)slots, 16 * (int32_t)random_below(seed, slots)};
    }
}

/* True if the stack is whole. No frame may be wrong. */
static bool unwind(void)
{
    static const struct vp_code_ops code = {rule_at, read_code, function_start, .is_code = is_code};
    struct vp_stack_window stack = {scene.stack_address, (uint8_t *)scene.words, sizeof scene.words, NULL};
    vp_unwind(&(struct vp_unwind_input){scene.registers, &stack, .code = &code}, &trace);
    assert_in_range(trace.depth, 1, FUNCTIONS);
    for (unsigned i = 1; i < trace.depth; i++)
        assert_int_equal(trace.address[i] + 1, return_to(LEAF - i));
    assert_int_equal(trace.end == VP_END_COMPLETE, trace.depth == FUNCTIONS);
    return trace.end == VP_END_COMPLETE;
}

TEST(signatures_come_off_at_any_width_of_address)
{
    static const unsigned widths[] = {36, 39, 42, 47, 48, 52};
    uint64_t seed = 1;
    for (unsigned round = 0; round < 6000; round++) {
        draw_functions(&seed);
        build(&seed, widths[round % VP_COUNT(widths)]);
        assert_true(unwind());
    }
}

TEST(code_without_a_rule_is_left_by_its_link_register_or_its_frame_and_never_wrongly)
{
    uint64_t seed = 2;
    for (unsigned round = 0; round < 6000; round++) {
        draw_functions(&seed);
        unsigned bare = MIDDLE + round % 2;
        scene.functions[bare].has_rule = false;
        scene.functions[bare].sets_frame_pointer = true;
        build(&seed, 48);
        /* Only its caller's own frame pointer tells where that one's frame is. */
        assert_int_equal(unwind(), scene.functions[bare - 1].sets_frame_pointer);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(signatures_come_off_at_any_width_of_address),
        cmocka_unit_test(code_without_a_rule_is_left_by_its_link_register_or_its_frame_and_never_wrongly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
