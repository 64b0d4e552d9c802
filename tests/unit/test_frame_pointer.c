/* Stacks through generated code that may use the frame pointer's register for anything. */
#include "base/buffer.h"
#include "unit/check.h"
#include "unwind/unwind.h"
#include "unwind/x86/registers.h"

/* Each function has 0x100 bytes. Native ones have rules, and no frame but for their return address. */
enum { ROOT = 0x1000, NATIVE = 0x1100, GENERATED = 0x2000, CODE_END = 0x3000, FUNCTION = 0x100, INTO = 0x40 };
enum { STACK = 0x70000, WORDS = 128, MAX_CALLS = 8 };

struct scene {
    uint64_t words[WORDS];
    size_t top;
    uint64_t rbp;
    uint64_t chain[MAX_CALLS + 2]; /* the functions, from the root */
    size_t depth;
    bool known_to_keep_frames;
};

static struct vp_trace trace;

static const struct vp_rule *rule_at(void *context, uint64_t address, bool is_call, enum vp_stack_end *why)
{
    (void)is_call;
    static const struct vp_rule root = {.outermost = true};
    static const struct vp_rule native = {.cfa = {8, .number = VP_RSP, .how = VP_RECOVER_IS_OFFSET},
                                          .saved_count = 1,
                                          .saved = {{-8, .number = VP_RIP, .how = VP_RECOVER_AT_OFFSET}}};
    (void)context;
    *why = address >= ROOT && address < CODE_END ? VP_END_NO_UNWIND_INFO : VP_END_NO_MAPPING;
    return address < ROOT || address >= GENERATED ? NULL : address < NATIVE ? &root : &native;
}

static bool read_code(void *context, uint64_t address, void *out, size_t count)
{
    static const uint8_t indirect_call[VP_CALL_BYTES] = {0, 0, 0, 0, 0, 0, 0xff, 0xd0};
    (void)context;
    memcpy(out, indirect_call, count);
    return address < GENERATED;
}

static uint64_t function_start(void *context, uint64_t address)
{
    (void)context;
    (void)address;
    return 0;
}

static bool may_lack_frame(void *scene, uint64_t address, enum vp_stack_end *why)
{
    (void)address;
    if (((struct scene *)scene)->known_to_keep_frames)
        return false;
    *why = VP_END_NO_FRAME_POINTER;
    return true;
}

static uint64_t push(struct scene *scene, uint64_t word)
{
    scene->words[--scene->top] = word;
    return STACK + 8 * scene->top;
}

enum style { MAKES_FRAME, LEAVES_RBP, COUNTS_IN_RBP, POINTS_RBP_AT_LOCAL, STYLES };

static void call(struct scene *scene, enum style style, unsigned locals)
{
    push(scene, scene->chain[scene->depth - 1] + INTO);
    scene->chain[scene->depth] = GENERATED + FUNCTION * scene->depth;
    scene->depth++;
    uint64_t saved_at = style == LEAVES_RBP ? 0 : push(scene, scene->rbp), local = 0;
    for (unsigned i = 0; i < locals; i++)
        local = push(scene, 7);
    scene->rbp = style == MAKES_FRAME     ? saved_at
                 : style == LEAVES_RBP    ? scene->rbp
                 : style == COUNTS_IN_RBP ? 24
                                          : local;
}

static struct scene begin(void)
{
    struct scene scene = {.top = WORDS - 1, .chain = {ROOT, NATIVE}, .depth = 2};
    push(&scene, ROOT + INTO);
    return scene;
}

/* Whatever it finds must be the true callers, and a stack that is called complete must have them all. */
static void unwind(struct scene *scene)
{
    static const struct vp_code_ops code = {rule_at, read_code, function_start, may_lack_frame, NULL, NULL};
    uint64_t sp = STACK + 8 * scene->top;
    struct vp_stack_window stack = {sp, (uint8_t *)&scene->words[scene->top], 8 * (WORDS - scene->top), NULL};
    struct vp_unwind_input input = {{.abi = VP_ABI_X86_64}, &stack, &code, scene, false};
    vp_register_set(&input.registers, VP_RIP, scene->chain[scene->depth - 1] + INTO);
    vp_register_set(&input.registers, VP_RSP, sp);
    vp_register_set(&input.registers, VP_RBP, scene->rbp);
    vp_unwind(&input, &trace);
    assert_in_range(trace.depth, 1, scene->depth);
    for (size_t i = 0; i < trace.depth; i++)
        assert_int_equal(trace.address[i] / FUNCTION * FUNCTION, scene->chain[scene->depth - 1 - i]);
    assert_int_equal(trace.end, trace.depth == scene->depth ? VP_END_COMPLETE : VP_END_NO_FRAME_POINTER);
}

TEST(no_caller_is_skipped_or_invented)
{
    uint64_t seed = 15;
    for (int round = 0; round < 20000; round++) {
        struct scene scene = begin();
        bool all_framed = true;
        for (uint32_t calls = 1 + random_below(&seed, MAX_CALLS); calls > 0; calls--) {
            enum style style = random_below(&seed, 2) ? MAKES_FRAME : random_below(&seed, STYLES);
            all_framed &= style == MAKES_FRAME;
            call(&scene, style, random_below(&seed, 5));
        }
        unwind(&scene);
        if (all_framed)
            assert_int_equal(trace.end, VP_END_COMPLETE);
    }
}

TEST(a_stale_return_address_on_top_is_not_taken_for_the_caller)
{
    for (uint64_t above = 0; above <= 7; above += 7) {
        struct scene scene = begin();
        call(&scene, COUNTS_IN_RBP, 0);
        push(&scene, above);
        push(&scene, NATIVE + FUNCTION + INTO);
        unwind(&scene);
        assert_int_equal(trace.depth, 1);
    }
}

TEST(a_leaf_with_no_frame_is_followed_only_if_its_kind_keeps_frame_pointers)
{
    struct scene scene = begin();
    call(&scene, LEAVES_RBP, 0);
    unwind(&scene);
    assert_int_equal(trace.depth, 1);
    scene.known_to_keep_frames = true;
    unwind(&scene);
    assert_int_equal(trace.end, VP_END_COMPLETE);
}

TEST(a_stale_return_address_within_a_frame_ends_only_a_doubtful_walk)
{
    struct scene scene = begin();
    call(&scene, MAKES_FRAME, 1);
    push(&scene, GENERATED + INTO);
    call(&scene, MAKES_FRAME, 1);
    unwind(&scene);
    assert_int_equal(trace.depth, 2);
    scene.known_to_keep_frames = true;
    unwind(&scene);
    assert_int_equal(trace.end, VP_END_COMPLETE);
}

static const struct vp_rule *rule_or_derived(void *context, uint64_t address, bool is_call,
                                             enum vp_stack_end *why)
{
    static const struct vp_rule derived = {.origin = VP_RULE_DERIVED};
    const struct vp_rule *rule = rule_at(context, address, is_call, why);
    return rule || *why == VP_END_NO_MAPPING ? rule : &derived;
}

/* As a runtime that knows its frames to have one word. */
static bool step_by_size(void *context, const struct vp_registers *frame, bool interrupted,
                         struct vp_registers *caller, enum vp_stack_end *end)
{
    const struct scene *scene = context;
    (void)interrupted;
    if (frame->value[VP_RIP] < GENERATED)
        return false;
    uint64_t slot = frame->value[VP_RSP] + 8;
    *caller = (struct vp_registers){.abi = frame->abi};
    vp_register_set(caller, VP_RIP, scene->words[(slot - STACK) / 8]);
    vp_register_set(caller, VP_RSP, slot + 8);
    *end = caller->value[VP_RIP] >= ROOT ? VP_END_COMPLETE : VP_END_BAD_FRAME;
    return true;
}

TEST(a_lagging_pc_starts_no_search_in_code_that_a_runtime_steps_over)
{
    static const struct vp_code_ops code = {rule_or_derived, read_code, function_start, .step = step_by_size};
    for (unsigned locals = 1; locals <= 2; locals++) {
        struct scene scene = begin();
        call(&scene, LEAVES_RBP, locals);
        struct vp_stack_window stack = {STACK, (uint8_t *)scene.words, sizeof scene.words, NULL};
        struct vp_unwind_input input = {{.abi = VP_ABI_X86_64}, &stack, &code, &scene, true};
        vp_register_set(&input.registers, VP_RIP, scene.chain[scene.depth - 1] + INTO);
        vp_register_set(&input.registers, VP_RSP, STACK + 8 * scene.top);
        vp_unwind(&input, &trace);
        /* The return address one word away may as well be stale: nothing in such code tells. */
        assert_int_equal(trace.depth, locals == 1 ? scene.depth : 1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_caller_is_skipped_or_invented),
        cmocka_unit_test(a_stale_return_address_on_top_is_not_taken_for_the_caller),
        cmocka_unit_test(a_leaf_with_no_frame_is_followed_only_if_its_kind_keeps_frame_pointers),
        cmocka_unit_test(a_stale_return_address_within_a_frame_ends_only_a_doubtful_walk),
        cmocka_unit_test(a_lagging_pc_starts_no_search_in_code_that_a_runtime_steps_over),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
