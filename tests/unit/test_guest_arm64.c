/* arm64 guests on memory made here: the sizes of page and address that no kernel of the lab has, hostile
 * tables, and layouts that no release of QEMU has. */
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "guest/linux/arm64/mentions.h"
#include "guest/linux/cpu.h"
#include "guest/linux/stack.h"
#include "guest/systems.h"
#include "source/qemu/arm64/monitor.h"
#include "unit/check.h"
#include "unit/fake_arm64.h"
#include "unit/kallsyms_writer.h"

static const struct geometry geometries[] = {
    {12, 39, 3, false}, {12, 48, 4, false}, {12, 52, 5, true}, {14, 36, 2, false},
    {14, 47, 3, false}, {14, 48, 4, false}, {14, 52, 4, true}, {16, 42, 2, false},
    {16, 48, 3, false}, {16, 48, 3, true},  {16, 52, 3, true},
};
#define EACH_GEOMETRY(g)                                                                                     \
    for (const struct geometry *g = geometries; g < geometries + VP_COUNT(geometries); g++)

static bool translate(struct machine *machine, const struct vp_vcpu_state *state, uint64_t address,
                      struct vp_translation *out)
{
    struct vp_space space = vp_vcpu_space(&machine->ram, state, address);
    return vp_space_translate(&space, address, out);
}

TEST(every_size_of_page_and_block_translates_in_its_own_half)
{
    EACH_GEOMETRY(g)
    {
        for (unsigned leaf = 0; leaf < 2; leaf++) {
            struct machine *machine = machine_new(VP_PAGING_OFF);
            struct vp_translation page;
            uint64_t lower = arm_pages(machine, g, 1), upper = arm_pages(machine, g, 1);
            uint64_t size = UINT64_C(1) << (g->page_bits + leaf * (g->page_bits - 3));
            uint64_t user = (UINT64_C(1) << g->address_bits) - 3 * size,
                     kernel = (UINT64_MAX << g->address_bits) + 5 * size;
            uint64_t physical = g->wide ? UINT64_C(0xd8765c0000000) : UINT64_C(0x8765c0000000);
            arm_map(machine, g, lower, user, physical, leaf,
                    ARM_USER | ARM_READ_ONLY | ARM_KERNEL_NEVER_RUNS);
            arm_map(machine, g, upper, kernel, physical + size, leaf, ARM_KERNEL_NEVER_RUNS);
            struct vp_vcpu_state vcpu = arm_state(g, lower, upper, EL0, user);
            assert_int_equal(vp_paging_format(vcpu.paging)->page_size, 1u << g->page_bits);
            assert_true(vcpu.paging < 256 && vcpu.flags == VP_VCPU_USER);

            assert_true(translate(machine, &vcpu, (user + size - 5) | UINT64_C(0x2a) << 56, &page));
            assert_true(page.physical == physical + size - 5 && page.span == 5);
            assert_true(page.user && page.executable && !page.writable);
            assert_true(translate(machine, &vcpu, kernel + 7, &page));
            assert_true(page.physical == physical + size + 7 && !page.user && !page.executable &&
                        page.writable);
            assert_true(!translate(machine, &vcpu, user + size, &page) && page.vacant);
            assert_false(translate(machine, &vcpu, user | UINT64_C(1) << g->address_bits, &page));
            assert_false(translate(machine, &vcpu, kernel ^ UINT64_C(1) << g->address_bits, &page));
            assert_false(vp_space_translate(&(struct vp_space){&machine->ram, vcpu.page_root, vcpu.paging},
                                            user | UINT64_MAX << g->address_bits, &page));
            machine_free(machine);
        }
    }
}

TEST(a_root_may_lie_above_48_bits)
{
    EACH_GEOMETRY(g)
    if (g->wide)
        assert_int_equal(arm_state(g, 0x12340000 | 0xd << 2, 0, EL0, 0).page_root, UINT64_C(0xd000012340000));
}

enum { FUNCTIONS = 1501, FUNCTION_SIZE = 64, RODATA = 128 << 10, IMAGE = 256 << 10 };

static uint64_t text_in(const struct geometry *g)
{
    return (UINT64_MAX << (VP_MIN(g->address_bits, 48u) - 1)) + (UINT64_C(0x1234) << 21) + (64 << 10);
}

/* Gives the physical address of its own tables, which follow two others in its image as with KPTI. */
static uint64_t place_kernel(struct machine *machine, const struct geometry *g, uint64_t skipped)
{
    uint64_t text = text_in(g), page = UINT64_C(1) << g->page_bits;
    uint64_t image = arm_pages(machine, g, IMAGE + 3 * (size_t)page), own = image + IMAGE + 2 * page;
    struct vp_ksyms symbols = {0};
    struct vp_buffer data = {0};
    vp_ksyms_add(&symbols, text, 'T', "_stext");
    for (unsigned i = 0; i < FUNCTIONS; i++) {
        VP_FREED char *name = vp_format("fn_%u", i);
        vp_ksyms_add(&symbols, text + (uint64_t)i * FUNCTION_SIZE, 't', name);
    }
    vp_ksyms_add(&symbols, text + (uint64_t)FUNCTIONS * FUNCTION_SIZE, 'T', "_etext");
    vp_ksyms_add(&symbols, text + (own - image), 'D', "swapper_pg_dir");
    vp_buffer_string(&data, "Linux version 9.8.7-test (nobody@nowhere)");
    write_kallsyms(&data, &symbols, &(struct kallsyms_style){8, 4, ADDRESS_OFFSETS, true, false, 0});
    memcpy(machine->bytes + image + RODATA, data.at, data.count);
    arm_map_all(machine, g, own + skipped, text, image, RODATA, ARM_READ_ONLY);
    arm_map_all(machine, g, own + skipped, text + RODATA, image + RODATA, IMAGE - RODATA + 3 * (size_t)page,
                ARM_READ_ONLY | ARM_KERNEL_NEVER_RUNS);
    vp_buffer_free(&data);
    vp_ksyms_free(&symbols);
    return own;
}

/* A kernel for 52 bits uses only the end of its top table, on a CPU with 64 KiB pages and fewer bits. */
static uint64_t skipped_in(const struct geometry *g)
{
    return g->page_bits == 16 && g->address_bits == 48 && g->wide ? 0x1e00 : 0;
}

static void ignore(void *context, const struct vp_event *event)
{
    (void)context, (void)event;
}

static struct vp_guest *guest_in(const struct machine *machine)
{
    return vp_guest_new(&(struct vp_guest_options){machine->memory, .kernel_fd = -1, .names.emit = ignore},
                        &(struct vp_err){0});
}

static const struct vp_frame *leaf_of(struct vp_guest *guest, struct vp_vcpu_state vcpu)
{
    static struct vp_snapshot snapshot;
    struct vp_sample sample;
    snapshot.state = vcpu;
    snapshot.state.time = vp_now() + VP_SECOND; /* never late */
    vp_guest_resolve(guest, &snapshot, &sample);
    return sample.frames;
}

TEST(a_kernel_is_found_from_a_program_under_kpti_and_its_own_tables_are_taken)
{
    static struct vp_capture_program program;
    EACH_GEOMETRY(g)
    {
        struct machine *machine = machine_new(VP_PAGING_OFF);
        uint64_t own = place_kernel(machine, g, skipped_in(g)) + skipped_in(g),
                 lower = arm_pages(machine, g, 1);
        struct vp_guest *guest = guest_in(machine);
        leaf_of(guest, arm_state(g, lower, own - (UINT64_C(2) << g->page_bits), EL0, 0x400000));
        assert_string_equal(vp_guest_release(guest), "9.8.7-test");
        struct vp_vcpu_state vcpu = arm_state(g, lower, own, EL1, text_in(g) + 77 * FUNCTION_SIZE + 8);
        assert_string_equal(leaf_of(guest, vcpu)->symbol, "fn_77");
        struct vp_builder b = vp_builder_on(&program);
        vp_guest_write_capture(guest, 0, &b);
        assert_int_equal(program.kernel_space, vp_guest_space(vcpu.kernel_root, vcpu.paging));
        assert_int_equal(leaf_of(guest, arm_state(g, lower, own, 0x13, 0xc0008000))->unnamed,
                         VP_UNNAMED_FOREIGN_CODE);
        vp_guest_free(guest);
        machine_free(machine);
    }
}

TEST(the_tables_of_a_dump_are_found_past_a_note_of_an_earlier_boot)
{
    struct vp_ram_map ram = {1, .regions = {{0, FAKE_RAM, 0}}};
    EACH_GEOMETRY(g)
    {
        struct machine *machine = machine_new(VP_PAGING_OFF);
        struct vp_kernel_tables tables;
        uint64_t own = place_kernel(machine, g, skipped_in(g)),
                 table = text_in(g) + IMAGE + (UINT64_C(2) << g->page_bits);
        for (uint64_t moved = 2 << 20, fresh = 0; fresh < 2; fresh++, moved = 0) {
            sprintf((char *)machine->bytes + arm_pages(machine, g, 1),
                    "OSRELEASE=9\nPAGESIZE=%u\nSYMBOL(swapper_pg_dir)=%" PRIx64 "\nNUMBER(VA_BITS)=%u\n"
                    "NUMBER(kimage_voffset)=0x%" PRIx64 "\nNUMBER(TCR_EL1_T1SZ)=0x%x\n",
                    1u << g->page_bits, table + moved, g->wide ? 52 : g->address_bits, table + moved - own,
                    64 - g->address_bits);
            assert_int_equal(vp_qemu_arm64_find_tables(&machine->memory, &ram, UINT64_MAX, &tables), fresh);
        }
        struct vp_vcpu_state vcpu = arm_state(g, 0, own + skipped_in(g), EL1, table);
        assert_true(tables.root == vcpu.kernel_root && tables.paging == vcpu.paging);
        machine_free(machine);
    }
}

TEST(tables_that_point_to_themselves_or_hold_noise_cost_bounded_reads)
{
    uint64_t seed = 3;
    struct machine *machine = machine_new(VP_PAGING_OFF);
    uint64_t root = arm_pages(machine, &geometries[VP_COUNT(geometries) - 1], 1);
    for (int round = 0; round < 2000; round++) {
        struct vp_vcpu_state vcpu = {.registers.value[VP_ARM64_PC] = random_next(&seed)};
        vp_arm64_set_state(&vcpu, &(struct vp_arm64_system){EL1, .sctlr = 1, random_next(&seed), root, root});
        for (size_t i = 0; round % 100 == 0 && i < 8192; i++)
            ((uint64_t *)(machine->bytes + root))[i] =
                root | 3 | (round % 200 ? random_next(&seed) & ~UINT64_C(0x3ffffffff0000) : 0);
        struct vp_translation page;
        machine_refresh(machine);
        machine->reads = 0;
        bool mapped = translate(machine, &vcpu,
                                (uint64_t)((int64_t)random_next(&seed) >> random_below(&seed, 48)), &page);
        assert_true(vp_arm64_is_paging(vcpu.paging) && machine->reads <= VP_ARM64_MOST_LEVELS &&
                    page.span > 0);
        assert_true(!mapped || page.physical >> 52 == 0);
    }
    for (size_t i = 0; i < 8192; i++)
        ((uint64_t *)(machine->bytes + root))[i] = root | 3;
    struct vp_guest *guest = guest_in(machine);
    assert_int_equal(
        leaf_of(guest, arm_state(&geometries[VP_COUNT(geometries) - 1], root, root, EL1, UINT64_MAX << 40))
            ->unnamed,
        VP_UNNAMED_GUEST_KERNEL_UNKNOWN);
    vp_guest_free(guest);
    machine_free(machine);
}

/* As UEFI has it. No table is read for the kernel's addresses, so no allowance would end a search page by
 * page. */
TEST(a_half_without_tables_is_one_hole)
{
    EACH_GEOMETRY(g)
    {
        struct machine *machine = machine_new(VP_PAGING_OFF);
        struct vp_translation page;
        struct vp_vcpu_state vcpu =
            arm_state(g, arm_pages(machine, g, 1), arm_pages(machine, g, 1), EL1, 0x4000);
        uint64_t half = UINT64_MAX << g->address_bits;
        assert_true(!translate(machine, &vcpu, half - 0x12345, &page) && page.span == 0x12345);
        vcpu.kernel_root = 0;
        assert_true(!translate(machine, &vcpu, half, &page) && page.span == -half);
        struct vp_guest *guest = guest_in(machine);
        assert_int_equal(leaf_of(guest, vcpu)->unnamed, VP_UNNAMED_GUEST_KERNEL_UNKNOWN);
        vp_guest_free(guest);
        machine_free(machine);
    }
}

/* Function N starts at N * 64, and calls function N + 1 in its second instruction. */
TEST(the_link_register_gives_the_caller_only_until_the_function_has_its_record)
{
    enum { LEAF = 3 };
    const struct geometry *g = &geometries[0];
    const uint64_t text = text_in(g), stack = text + (1 << 20), signature = UINT64_C(0x35) << 41;
#define AFTER_CALL(function) (text + (function)*FUNCTION_SIZE + 8)
    struct machine *machine = machine_new(VP_PAGING_OFF);
    uint64_t root = arm_pages(machine, g, 1), code = arm_pages(machine, g, 1), words[512] = {0};
    arm_map(machine, g, root, text, code, 0, ARM_READ_ONLY);
    struct vp_vcpu_state vcpu = arm_state(g, 0, root, EL1, AFTER_CALL(LEAF) + 16);
    struct vp_kernel kernel = {vp_vcpu_space(&machine->ram, &vcpu, text),
                               .cpu = vp_linux_cpu_of(VP_ABI_ARM64), .word = 8, .saved_registers_size = 336,
                               .frame_record_at = 304};
    for (uint64_t i = 0; i <= LEAF + 1; i++) {
        ((uint32_t *)(machine->bytes + code))[i * FUNCTION_SIZE / 4 + 1] =
            0x94000000 | (FUNCTION_SIZE - 4) / 4;
        vp_symbols_add(&kernel.functions,
                       (struct vp_symbol){text + i * FUNCTION_SIZE, "function", .size = FUNCTION_SIZE});
    }
    vp_symbols_finish(&kernel.functions);
    for (uint64_t i = 1; i <= LEAF; i++) { /* its record is at word 20 - 2 * N; the last is blank */
        words[20 - 2 * i] = i == 1 ? stack + sizeof words - 32 : stack + 8 * (22 - 2 * i);
        words[21 - 2 * i] = AFTER_CALL(i - 1) ^ signature;
    }
    const struct {
        uint64_t record, link;
    } cases[] = {
        {LEAF - 1, AFTER_CALL(LEAF - 1)},
        {LEAF - 1, AFTER_CALL(LEAF - 1) ^ signature},
        {LEAF, AFTER_CALL(LEAF - 1) ^ signature},
        {LEAF, AFTER_CALL(LEAF)},
        {LEAF, AFTER_CALL(1) + 4},
        {LEAF, 12345},
    };
    struct vp_code *places = vp_code_new(&kernel);
    struct vp_stack_window copy = {stack, (const uint8_t *)words, sizeof words, NULL};
    static struct vp_kernel_trace trace;
    for (size_t i = 0; i < VP_COUNT(cases); i++) {
        vcpu.registers.value[VP_X29] = stack + 8 * (20 - 2 * cases[i].record);
        vcpu.registers.value[VP_X30] = cases[i].link;
        kernel.cpu->unwind(&(struct vp_kernel_walk){&kernel, places, .stack = &copy}, &vcpu.registers,
                           &trace);
        assert_true(trace.end == VP_END_COMPLETE && trace.depth == LEAF + 1 && !trace.guessed[1]);
        for (uint64_t depth = 1; depth <= LEAF; depth++)
            assert_int_equal(trace.address[depth], AFTER_CALL(LEAF - depth) - 1);
    }
    vp_code_free(places);
    vp_symbols_free(&kernel.functions);
    machine_free(machine);
}

TEST(variables_members_and_bits_are_read_from_code)
{
    static const uint32_t code[] = {
        0xb0000000, /* adrp x0, . + 0x1000 */
        0x91010000, /* add x0, x0, #0x40 */
        0xb9400801, /* ldr w1, [x0, #8] */
        0xa9410c82, /* ldp x2, x3, [x4, #16] */
        0x121d7821, /* and w1, w1, #~4 */
        0x39001481, /* strb w1, [x4, #5] */
        0xf9400be1, /* ldr x1, [sp, #16] */
    };
    const struct vp_mention wanted[] = {
        {0x11040, 0, VP_MENTION_CONSTANT, VP_ACCESS_OTHER, 0},
        {0x11048, 0, VP_MENTION_VARIABLE, VP_ACCESS_LOAD, 4},
        {16, 0, VP_MENTION_MEMBER, VP_ACCESS_LOAD, 8},
        {24, 0, VP_MENTION_MEMBER, VP_ACCESS_LOAD, 8},
        {5, 0xfffffffb, VP_MENTION_MEMBER, VP_ACCESS_AND, 1},
    };
    VP_FREED vp_mentions found = {0};
    vp_arm64_mentions((const uint8_t *)code, sizeof code, 0x10008, 8, &found);
    assert_int_equal(found.count, VP_COUNT(wanted));
    for (size_t i = 0; i < found.count; i++)
        assert_memory_equal(&found.at[i], &wanted[i],
                            offsetof(struct vp_mention, width) + sizeof wanted[i].width);
}

/* QEMU's heap: two CPUs, and a record for each system register. */
enum { CPUS = 2, STATE_WORDS = 512, RECORD_WORDS = 32, GENERAL = 8, PSTATE = GENERAL + 33 };
static const char *const register_names[] = {"SCTLR",  "TCR_EL1",   "TTBR0_EL1", "TTBR1_EL1",  "ELR_EL1",
                                             "SP_EL0", "TPIDR_EL0", "TPIDR_EL1", "TPIDRRO_EL0"};
enum { SCTLR, TCR, TTBR0, TTBR1, TPIDR_EL1 = 7 };

struct heap {
    uint64_t cpus[CPUS][STATE_WORDS], records[VP_COUNT(register_names)][RECORD_WORDS];
};
static struct heap *heap;

static char *show_registers(void *context)
{
    const uint64_t *value = (const uint64_t *)context + GENERAL;
    VP_SCOPED(vp_buffer_free) struct vp_buffer text = {0};
    for (unsigned i = 0; i <= VP_X30; i++)
        vp_buffer_printf(&text, "X%02u=%016" PRIx64 " ", i, value[i]);
    vp_buffer_printf(&text, "SP=%" PRIx64 "\n PC=%" PRIx64 "\nPSTATE=600003c5 -ZC- EL1h\n",
                     value[VP_ARM64_SP], value[VP_ARM64_PC]);
    return vp_strdup(vp_buffer_text(&text));
}

/* Nothing else of this process's heap can be read. */
static bool read_process(void *context, uint64_t address, void *out, size_t count)
{
    (void)context;
    for (size_t i = 0; i < count; i++)
        ((uint8_t *)out)[i] =
            address + i - (uintptr_t)heap < sizeof *heap ? *(const uint8_t *)(uintptr_t)(address + i) : 0;
    return true;
}

TEST(each_emulated_cpu_and_its_system_registers_are_found_wherever_they_lie)
{
    const struct geometry *g = &geometries[1];
    struct machine *machine = machine_new(VP_PAGING_OFF);
    uint64_t seed = 9, own = place_kernel(machine, g, 0), pc = text_in(g) + 64;
    heap = sbrk(sizeof *heap); /* the heap proper, even where a sanitizer has an allocator of its own */
    for (unsigned round = 0; round < 4; round++) {
        size_t first = 60 + random_below(&seed, 300), field = 2 + random_below(&seed, 12), wide = round % 2;
        memset(heap, 0, sizeof *heap);
        for (size_t i = 0; i < VP_COUNT(register_names); i++) {
            heap->records[i][0] = (uintptr_t)memcpy(&heap->records[i][RECORD_WORDS - 2], register_names[i],
                                                    strlen(register_names[i]) + 1);
            heap->records[i][field - 1] = 0x200; /* the same in all */
            heap->records[i][field] = 8 * (first + i);
        }
        for (uint64_t cpu = 0, *words; cpu < CPUS && (words = heap->cpus[cpu]); cpu++) {
            for (unsigned i = 0; i <= VP_ARM64_SP; i++) /* idle, and alike but for their stacks */
                words[GENERAL + i] = pc + 0x100 * i + (i == VP_X29 || i == VP_ARM64_SP ? cpu << 20 : 0);
            words[GENERAL + VP_ARM64_PC] = pc;
            words[PSTATE] = EL1 | (uint64_t)!wide << 32;
            words[PSTATE + 1] = wide;
            words[first + SCTLR] = 0x30d00801;
            words[first + TCR] = arm_tcr(g);
            words[first + TTBR1] = own;
            words[first + TPIDR_EL1] = 0x5000 + cpu;
        }
        struct vp_emulated_cpu where;
        struct vp_vcpu_state got;
        struct vp_emulator_access access = {getpid(),
                                            {read_process, NULL},
                                            &(struct vp_ram_map){0},
                                            show_registers,
                                            .memory = machine->memory};
        for (uint64_t cpu = 0; cpu < CPUS; cpu++) {
            access.context = heap->cpus[cpu];
            assert_true(vp_qemu_arm64.find(&access, &where) &&
                        vp_qemu_arm64.read(&access.process, &where, &got));
            assert_true(got.cpu_hint == 0x5000 + cpu && got.kernel_root == own + VP_ARM64_UPPER &&
                        got.flags == 0);
        }
        heap->cpus[1][PSTATE + wide] &= wide ? 0 : UINT32_MAX;
        heap->cpus[1][7] = UINT64_C(0x10054) << 32;
        assert_true(vp_qemu_arm64.read(&access.process, &where, &got));
        assert_true(got.flags == (VP_VCPU_USER | VP_VCPU_FOREIGN_CODE) &&
                    got.registers.value[VP_ARM64_PC] == 0x10054);

        access.context = heap->cpus[0];
        heap->records[TTBR1][field] += 8 * 40; /* these tables do not map the pc */
        assert_false(vp_qemu_arm64.find(&access, &where));
    }
    machine_free(machine);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_size_of_page_and_block_translates_in_its_own_half),
        cmocka_unit_test(a_root_may_lie_above_48_bits),
        cmocka_unit_test(a_kernel_is_found_from_a_program_under_kpti_and_its_own_tables_are_taken),
        cmocka_unit_test(the_tables_of_a_dump_are_found_past_a_note_of_an_earlier_boot),
        cmocka_unit_test(tables_that_point_to_themselves_or_hold_noise_cost_bounded_reads),
        cmocka_unit_test(a_half_without_tables_is_one_hole),
        cmocka_unit_test(the_link_register_gives_the_caller_only_until_the_function_has_its_record),
        cmocka_unit_test(variables_members_and_bits_are_read_from_code),
        cmocka_unit_test(each_emulated_cpu_and_its_system_registers_are_found_wherever_they_lie),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
