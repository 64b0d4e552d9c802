/* Capture programs: the builder, both builds of the evaluator, and the steps for a Linux thread's stacks. */
#include <inttypes.h>
#include <stdio.h>

#include "guest/capture.h"
#include "guest/linux/capture.h"
#include "guest/linux/cpu.h"
#include "perfabi/bpf.h"
#include "relay/hypervisor.h"
#include "unit/check.h"
#include "unit/fake_machine.h"
#include "unwind/arch.h"

extern const struct vp_bpf_code vp_capture_test_code;

static struct vp_capture_program program;
static struct vp_snapshot snapshot;

static void put(uint8_t *at, uint64_t value)
{
    memcpy(at, &value, sizeof value);
}

/* Gives the ranges that were copied, in hexadecimal. */
static const char *run(const struct machine *machine, uint64_t sp)
{
    static char text[1024];
    static struct vp_stack_window windows[VP_MAX_RANGES];
    snapshot.state = (struct vp_vcpu_state){.registers.abi = VP_ABI_X86_64,
                                            .page_root = machine->space.root,
                                            .paging = machine->space.paging,
                                            .flags = VP_VCPU_HELD | VP_VCPU_USER};
    vp_register_set(&snapshot.state.registers, vp_arch_of(VP_ABI_X86_64)->sp, sp);
    vp_capture(&machine->memory, NULL, &program, NULL, &snapshot);
    text[0] = 0;
    for (const struct vp_stack_window *w = vp_snapshot_windows(&snapshot, windows); w; w = w->next)
        if (w->address >> 63 == 0)
            snprintf(text + strlen(text), sizeof text - strlen(text), "%s%" PRIx64 "-%" PRIx64,
                     text[0] ? " " : "", w->address, w->address + w->length);
    return text;
}

TEST(a_chain_is_followed_to_its_end_or_to_the_bound)
{
    struct machine *machine = machine_new(VP_PAGING_4_LEVEL);
    uint8_t *nodes = machine_place(machine, 0x10000, NULL, VP_PAGE, PAGE_USER);
    put(nodes + 0x008, 0x10200);
    put(nodes + 0x208, 0x10100);
    struct vp_builder builder = vp_builder_on(&program), *b = &builder;
    struct vp_operand node = vp_step_variable(b, vp_input(VP_IN_SP)), space = vp_input(VP_IN_SPACE);
    VP_REPEAT (b, 4) {
        vp_step_only_if(b, vp_nonzero(node));
        vp_step_copy(b, space, node, vp_constant(0x13));
        vp_step_set(b, node, vp_step_load(b, space, vp_plus(node, 8), 8));
    }
    assert_true(vp_builder_finish(b));
    assert_string_equal(run(machine, 0x10000), "10000-10013 10200-10213 10100-10113");
    put(nodes + 0x108, 0x10100);
    assert_string_equal(run(machine, 0x10000), "10000-10013 10200-10213 10100-10113 10100-10113");
    machine_free(machine);
}

static void nest(struct vp_builder *b, unsigned depth) // NOLINT(misc-no-recursion)
{
    VP_BLOCK (b) {
        vp_step_set(b, vp_input(VP_IN_TASK), vp_constant(depth));
        if (depth > 1)
            nest(b, depth - 1);
    }
}

TEST(a_program_that_does_not_fit_is_empty)
{
    for (unsigned extra = 0; extra < 2; extra++) {
        struct vp_builder b = vp_builder_on(&program);
        nest(&b, VP_MAX_BLOCK_DEPTH + extra);
        assert_int_equal(vp_builder_finish(&b), !extra);
        b = vp_builder_on(&program);
        for (unsigned i = VP_INPUTS; i < VP_CAPTURE_REGISTERS + extra; i++)
            vp_step_variable(&b, vp_constant(i));
        assert_int_equal(vp_builder_finish(&b), !extra);
        b = vp_builder_on(&program);
        for (unsigned i = 0; i < VP_MAX_STEPS + extra; i++)
            nest(&b, 1);
        assert_int_equal(vp_builder_finish(&b), !extra);
        assert_int_equal(program.count, extra ? 0 : VP_MAX_STEPS);
    }
}

/* A kernel's structures, each at its offset in one page. */
#define KERNEL UINT64_C(0xffff888000000000)
enum { TASK = 0x100, MM = 0x200, LOW_VMA = 0x300, HIGH_VMA = 0x400, ROOT_NODE = 0x500, LEAF_NODE = 0x600 };
enum { THREAD_POINTER = 0x40800000, MAIN_END = 0x7ff00800 };

/* Two mappings meet at `border`, and the upper one holds the thread pointer. */
static struct machine *thread_new(bool maple, uint64_t border, uint32_t stack_limit, uint8_t **structures)
{
    static const struct {
        enum vp_field field;
        uint32_t offset;
    } members[] = {
        {VP_F_TASK_MM, 0},
        {VP_F_TASK_THREAD_POINTER, 8},
        {VP_F_TASK_SIGNAL_STACK, 16},
        {VP_F_TASK_SIGNAL_STACK_SIZE, 24},
        {VP_F_MM_STACK, 0},
        {VP_F_MM_MAPLE, 8},
        {VP_F_MM_TREE, 16},
        {VP_F_VMA_END, 8},
        {VP_F_VMA_TREE_NODE, 32},
        {VP_F_TREE_RIGHT, 8},
        {VP_F_TREE_LEFT, 16},
        {VP_F_MAPLE_PIVOTS, 8},
        {VP_F_MAPLE_SLOTS, 128},
        {VP_F_MAPLE_GAP_SLOTS, 80},
    };
    struct machine *machine = machine_new(VP_PAGING_4_LEVEL);
    struct vp_kernel kernel = {
        .space = machine->space, .root_is_own = true, .cpu = vp_linux_cpu_of(VP_ABI_X86_64), .word = 8};
    for (size_t i = 0; i < VP_COUNT(members); i++)
        kernel.layout.of[members[i].field] = (struct vp_place){members[i].offset, 8, 0, true};
    kernel.layout.of[VP_F_MM_MAPLE].present = maple;
    const uint64_t words[][2] = {
        {0, KERNEL + TASK},
        {TASK, KERNEL + MM},
        {TASK + 8, THREAD_POINTER},
        {MM, MAIN_END},
        {LOW_VMA + 8, border},
        {HIGH_VMA + 8, THREAD_POINTER + VP_PAGE},
        {MM + 16, KERNEL + HIGH_VMA + 32},
        {HIGH_VMA + 32 + 16, KERNEL + LOW_VMA + 32},
        {MM + 8, KERNEL + ROOT_NODE + 0x1e},
        {ROOT_NODE + 8, 0xfff},
        {ROOT_NODE + 80 + 8, KERNEL + LEAF_NODE + 0xc},
        {LEAF_NODE + 8, border - 1},
        {LEAF_NODE + 16, THREAD_POINTER + VP_PAGE - 1},
        {LEAF_NODE + 128, KERNEL + LOW_VMA},
        {LEAF_NODE + 136, KERNEL + HIGH_VMA},
    };
    *structures = machine_place(machine, KERNEL, NULL, VP_PAGE, 0);
    for (size_t i = 0; i < VP_COUNT(words); i++)
        put(*structures + words[i][0], words[i][1]);
    struct vp_builder b = vp_builder_on(&program);
    struct vp_stack_limits limits = vp_stack_limits(stack_limit, 8);
    vp_write_linux_capture(&b, &kernel, KERNEL, &limits);
    assert_true(vp_builder_finish(&b));
    return machine;
}

TEST(a_stack_is_copied_to_its_end_without_untouched_pages)
{
    uint8_t *structures;
    struct machine *machine = thread_new(true, 0x1000, 0, &structures);
    machine_place(machine, 0x7fe00000, NULL, VP_PAGE, PAGE_USER);
    machine_place(machine, 0x7feff000, NULL, 4 * VP_PAGE, PAGE_USER);
    assert_string_equal(run(machine, 0x7ff00100), "7ff000f8-7ff00840");
    assert_string_equal(run(machine, 0x7fe00000), "7fe00000-7fe01000 7feff000-7ff00840");
    assert_int_equal(snapshot.task, KERNEL + TASK);
    machine_free(machine);

    machine = thread_new(true, 0x1000, 256, &structures);
    machine_place(machine, 0x7ff00000, NULL, VP_PAGE, PAGE_USER);
    assert_string_equal(run(machine, 0x7ff00100), "7ff000f8-7ff00200");
    machine_free(machine);
}

TEST(a_later_capture_reads_less_and_gets_the_same)
{
    static struct vp_lasting lasting;
    uint8_t *structures;
    struct machine *machine = thread_new(true, 0x1000, 0, &structures);
    machine_place(machine, 0x7ff00000, NULL, VP_PAGE, PAGE_USER);
    run(machine, 0x7ff00100);
    unsigned reads = machine->reads, bytes = snapshot.byte_count;
    vp_capture(&machine->memory, &lasting, &program, NULL, &snapshot);
    lasting.until = UINT64_MAX;
    machine->reads = 0;
    vp_capture(&machine->memory, &lasting, &program, NULL, &snapshot);
    assert_int_equal(machine->reads, reads - 4); /* two tables in each of two walks */
    assert_int_equal(snapshot.byte_count, bytes);
    machine_free(machine);
}

TEST(a_coroutine_is_not_taken_for_a_deep_thread)
{
    for (unsigned maple = 0; maple < 2; maple++) {
        uint8_t *structures;
        struct machine *machine = thread_new(maple, 0x407c0000, 0, &structures);
        machine_place(machine, 0x407b0000, NULL, 0x51000, PAGE_USER);
        assert_string_equal(run(machine, 0x407c0100), "407c00f8-40800000");
        assert_string_equal(run(machine, 0x407b0100), "407b00f8-407b8100");
        machine_free(machine);
    }
}

TEST(a_signal_stack_leads_to_the_one_that_was_interrupted)
{
    uint8_t *structures;
    struct machine *machine = thread_new(true, 0x1000, 0, &structures);
    uint8_t *alternate = machine_place(machine, 0x500000, NULL, 3 * VP_PAGE, PAGE_USER);
    machine_place(machine, 0x7ff00000, NULL, VP_PAGE, PAGE_USER);
    put(structures + TASK + 16, 0x500000);
    put(structures + TASK + 24, 0x2010);
    assert_string_equal(run(machine, 0x500800), "5007f8-502010");
    uint8_t *context = alternate + 0x1540 - 448; /* a ucontext, under the FPU's state */
    put(context + 160, 0x7ff00400);
    put(context + 224, 0x501540);
    assert_string_equal(run(machine, 0x500800), "5007f8-502010 7ff003f8-7ff00840");
    machine_free(machine);
}

enum { AREA = 0x40000000, AREA_PAGES = 600 };

/* Small pages with holes among them, then a large page, all full of pointers into themselves. A few entries
 * of the page tables are garbage. */
static struct machine *random_machine(uint64_t *seed, enum vp_paging paging, uint64_t *area)
{
    struct machine *machine = machine_new(paging);
    *area = paging == VP_PAGING_OFF ? FAKE_RAM - AREA_PAGES * VP_PAGE / 2 : AREA - AREA_PAGES * VP_PAGE / 2;
    if (paging >= VP_PAGING_4_LEVEL && random_below(seed, 2))
        *area |= UINT64_C(0xffff800000000000);
    for (size_t at = FAKE_RAM / 4; at < FAKE_RAM; at += 8)
        put(machine->bytes + at, *area + random_below(seed, AREA_PAGES * VP_PAGE));
    if (paging == VP_PAGING_OFF)
        return machine;
    for (uint64_t page = 0, physical = FAKE_RAM / 4; page < AREA_PAGES / 2; page++, physical += VP_PAGE) {
        physical =
            random_below(seed, 4) ? physical : FAKE_RAM / 4 + random_below(seed, 3100) * (uint64_t)VP_PAGE;
        if (random_below(seed, 12))
            machine_map(machine, *area + page * VP_PAGE, physical, 0, 0);
    }
    machine_map(machine, *area + AREA_PAGES * VP_PAGE / 2, FAKE_RAM / 2, 1, 0);
    for (unsigned i = 0; i < 200; i++)
        machine->bytes[random_below(seed, (uint32_t)machine->used)] ^= (uint8_t)(1u << random_below(seed, 8));
    return machine;
}

static uint64_t random_size(uint64_t *seed)
{
    return random_next(seed) >> (40 + random_below(seed, 24));
}

/* Most steps make sense, so that a run gets somewhere, and then some bytes are changed at random. */
static void random_program(uint64_t *seed)
{
    enum { POINTER = VP_IN_CPU, LENGTH = VP_IN_CPU + 4 };
    program.count = 1 + random_below(seed, random_below(seed, 8) ? 40 : VP_MAX_STEPS);
    for (struct vp_capture_step *step = program.steps; step < program.steps + program.count; step++) {
        uint8_t op = (uint8_t)(1 + random_below(seed, VP_OP_COUNT - 1));
        bool copies = op == VP_OP_COPY || op == VP_OP_COPY_SPARSE, reads = copies || op == VP_OP_LOAD;
        bool counts = op == VP_OP_REPEAT || op == VP_OP_MASK || op == VP_OP_SUBTRACT;
        *step = (struct vp_capture_step){
            .op = op,
            .result = (uint8_t)((copies || counts ? LENGTH : POINTER) + random_below(seed, 4)),
            .left = reads ? VP_IN_SPACE : (uint8_t)(POINTER + random_below(seed, 8)),
            .right = counts ? VP_IN_ZERO : (uint8_t)(POINTER + random_below(seed, 4)),
            .width = (uint16_t)(random_below(seed, 4) ? 8 : random_below(seed, 10)),
            .target = (uint16_t)random_below(seed, (uint32_t)program.count + 1),
            .constant = random_size(seed) >> (counts ? 0 : 6),
        };
        if (random_below(seed, 10) == 0)
            step->result = (uint8_t)random_below(seed, VP_IN_CPU);
    }
    uint32_t size = (uint32_t)(program.count * sizeof program.steps[0]);
    for (uint32_t i = random_below(seed, 4); i > 0; i--)
        ((uint8_t *)&program)[random_below(seed, size)] = (uint8_t)random_next(seed);
}

static struct vp_vcpu_state random_state(uint64_t *seed, const struct machine *machine, uint64_t area)
{
    struct vp_vcpu_state vcpu = {
        .registers = {.abi = VP_ABI_X86_64 + random_below(seed, 2), .known = (uint32_t)random_next(seed)},
        .page_root = machine->space.root,
        .paging = machine->space.paging,
        .flags = VP_VCPU_HELD | VP_VCPU_WAITING | random_below(seed, 2)};
    for (unsigned i = 0; i < VP_MAX_REGISTERS; i++)
        vcpu.registers.value[i] =
            i / 4 == 1 ? random_size(seed) : area + random_below(seed, AREA_PAGES * VP_PAGE);
    return vcpu;
}

static void capture_by_bpf(const struct vp_bpf *bpf, const struct machine *machine,
                           const struct vp_vcpu_state *vcpu, struct vp_snapshot *out)
{
    uint32_t first = 0;
    uint64_t bytes = (uintptr_t)machine->bytes;
    struct vp_ram_map ram = {
        2, 0, {{0, FAKE_RAM / 2, bytes}, {FAKE_RAM / 2, FAKE_RAM / 2, bytes + FAKE_RAM / 2}}};
    assert_true(vp_bpf_put(vp_bpf_map(bpf, "memories"), &first, &ram) &&
                vp_bpf_put(vp_bpf_map(bpf, "programs"), &first, &program) &&
                vp_bpf_put(vp_bpf_map(bpf, "states"), &first, vcpu) && vp_bpf_run(bpf, "run") &&
                vp_bpf_get(vp_bpf_map(bpf, "snapshots"), &first, out));
}

/* BPF reads only pages that are resident. */
static void make_resident(struct machine *machine)
{
    for (size_t at = 0; at < FAKE_RAM; at += VP_PAGE)
        *(volatile uint8_t *)(machine->bytes + at) = machine->bytes[at];
}

TEST(bpf_and_c_give_the_same_snapshot)
{
    static struct vp_snapshot by_bpf;
    struct vp_err err;
    if (vp_capture_test_code.size == 0 || !vp_bpf_usable(&err))
        skip();
    struct vp_bpf *bpf = vp_bpf_load(&vp_capture_test_code, &(struct vp_bpf_setup){0}, &err);
    assert_non_null(bpf);
    uint64_t seed = 1;
    unsigned copied = 0, full_of_bytes = 0, full_of_ranges = 0;
    for (unsigned round = 0; round < 20; round++) {
        uint64_t area;
        struct machine *machine = random_machine(&seed, round % (VP_PAGING_5_LEVEL + 1), &area);
        make_resident(machine);
        for (unsigned i = 0; i < 150; i++) {
            random_program(&seed);
            snapshot.state = random_state(&seed, machine, area);
            struct vp_vcpu_state vcpu = snapshot.state;
            vp_capture(&machine->memory, NULL, &program, NULL, &snapshot);
            capture_by_bpf(bpf, machine, &vcpu, &by_bpf);
            /* BPF cannot read a page while the kernel moves it, as compaction does at any time. */
            if (memcmp(&by_bpf, &snapshot, vp_snapshot_size(&snapshot)) != 0) {
                make_resident(machine);
                capture_by_bpf(bpf, machine, &vcpu, &by_bpf);
            }
            assert_int_equal(by_bpf.byte_count, snapshot.byte_count);
            assert_int_equal(memcmp(&by_bpf, &snapshot, vp_snapshot_size(&snapshot)), 0);
            copied += snapshot.range_count > 0;
            full_of_bytes += snapshot.byte_count == VP_SNAPSHOT_BYTES;
            full_of_ranges += snapshot.range_count == VP_MAX_RANGES;
        }
        machine_free(machine);
    }
    assert_in_range(copied, 1000, 3000);
    assert_true(full_of_bytes > 0 && full_of_ranges > 0);
    vp_bpf_free(bpf);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_chain_is_followed_to_its_end_or_to_the_bound),
        cmocka_unit_test(a_program_that_does_not_fit_is_empty),
        cmocka_unit_test(a_stack_is_copied_to_its_end_without_untouched_pages),
        cmocka_unit_test(a_later_capture_reads_less_and_gets_the_same),
        cmocka_unit_test(a_coroutine_is_not_taken_for_a_deep_thread),
        cmocka_unit_test(a_signal_stack_leads_to_the_one_that_was_interrupted),
        cmocka_unit_test(bpf_and_c_give_the_same_snapshot),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
