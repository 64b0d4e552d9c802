/* Page tables, captures and finding a kernel, on memory made here. */
#include <stdio.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "guest/capture.h"
#include "guest/linux/discover.h"
#include "guest/systems.h"
#include "relay/probe.h"
#include "unit/check.h"
#include "unit/fake_machine.h"
#include "unit/kallsyms_writer.h"
#include "unwind/x86/registers.h"

#define TEXT_64 UINT64_C(0xffffffff9a200000)
#define TEXT_32 UINT64_C(0xc7000000)
enum { FUNCTIONS = 1501, FUNCTION_SIZE = 64, RODATA = 2 << 20 };

TEST(every_kind_of_page_translates)
{
    static const struct {
        enum vp_paging paging;
        unsigned level;
        uint64_t address, physical, size;
    } cases[] = {
        {VP_PAGING_32, 0, 0xc0123000, 0x7654000, 1 << 12},
        {VP_PAGING_32, 1, 0xc0400000, 0x7400000, 1 << 22},
        {VP_PAGING_PAE, 0, 0xc0123000, 0x127654000, 1 << 12},
        {VP_PAGING_PAE, 1, 0x80200000, 0x127600000, 1 << 21},
        {VP_PAGING_4_LEVEL, 0, 0x7fff12345000, 0x127654000, 1 << 12},
        {VP_PAGING_4_LEVEL, 2, 0xffff888040000000, 0x140000000, 1 << 30},
        {VP_PAGING_5_LEVEL, 1, 0xff11000000200000, 0x127600000, 1 << 21},
    };
    for (size_t i = 0; i < VP_COUNT(cases); i++) {
        struct machine *machine = machine_new(cases[i].paging);
        struct vp_translation page;
        machine_map(machine, cases[i].address, cases[i].physical, cases[i].level, PAGE_USER);
        machine->space.root |= 0x18; /* flags are no part of the address */
        assert_true(vp_space_translate(&machine->space, cases[i].address + cases[i].size - 5, &page));
        assert_int_equal(page.physical, cases[i].physical + cases[i].size - 5);
        assert_int_equal(page.span, 5);
        assert_true(page.user && page.executable && !page.writable);
        assert_false(vp_space_translate(&machine->space, cases[i].address + cases[i].size, &page));
        assert_false(vp_space_translate(&machine->space, cases[i].address ^ UINT64_C(1) << 62, &page));
        machine_free(machine);
    }
}

TEST(a_copy_joins_adjacent_pages_and_stops_at_a_hole)
{
    struct machine *machine = machine_new(VP_PAGING_4_LEVEL);
    static uint8_t pattern[4 * VP_PAGE], copy[8 * VP_PAGE];
    uint64_t seed = 1;
    for (size_t i = 0; i < sizeof pattern; i++)
        pattern[i] = (uint8_t)random_next(&seed);
    machine_place(machine, 0x10000, pattern, 3 * VP_PAGE, 0);
    machine_place(machine, 0x13000, pattern + 3 * VP_PAGE, VP_PAGE, 0);
    machine->reads = 0;
    assert_int_equal(vp_space_copy(&machine->space, 0x10010, copy, sizeof copy), sizeof pattern - 16);
    assert_memory_equal(copy, pattern + 16, sizeof pattern - 16);
    assert_int_equal(machine->reads, 4 + 2); /* one for each table, one for each run */

    machine_map(machine, 0x20000, FAKE_RAM - VP_PAGE, 0, 0);
    machine_map(machine, 0x21000, FAKE_RAM, 0, 0);
    assert_int_equal(vp_space_copy(&machine->space, 0x20000, copy, sizeof copy), VP_PAGE);
    machine_free(machine);
}

static struct vp_snapshot *snapshot_at(const struct machine *machine, uint64_t pc, uint32_t flags)
{
    static struct vp_snapshot snapshot;
    bool wide = vp_paging_word(machine->space.paging) == 8;
    snapshot.state = (struct vp_vcpu_state){.time = vp_now() + VP_SECOND, /* never late */
                                            .registers.abi = wide ? VP_ABI_X86_64 : VP_ABI_I386,
                                            .page_root = machine->space.root,
                                            .paging = machine->space.paging,
                                            .flags = flags};
    vp_snapshot_clear(&snapshot);
    vp_register_set(&snapshot.state.registers, wide ? VP_RIP : VP_EIP, pc);
    return &snapshot;
}

TEST(an_operand_is_not_taken_for_a_halt)
{
    static const struct {
        uint8_t code[4];
        bool halted;
    } cases[] = {
        {{0x90, 0xfb, 0xf4, 0xc3}, true},  /* sti; hlt */
        {{0x00, 0x00, 0xf4, 0xeb}, true},  /* hlt; jmp */
        {{0x0f, 0x01, 0xc9, 0x90}, true},  /* mwait */
        {{0x49, 0x89, 0xf4, 0xeb}, false}, /* mov r12, rsi */
        {{0xc9, 0x75, 0xf4, 0xc3}, false}, /* jne */
        {{0x83, 0xfb, 0xf4, 0x74}, false}, /* cmp ebx, -12 */
        {{0x8b, 0x45, 0xf4, 0xe9}, false}, /* mov eax, [ebp - 12] */
    };
    struct machine *machine = machine_new(VP_PAGING_4_LEVEL);
    uint8_t *code = machine_place(machine, TEXT_64, NULL, VP_PAGE, 0);
    for (size_t i = 0; i < VP_COUNT(cases); i++) {
        memcpy(code + 1, cases[i].code, 4);
        assert_int_equal(vp_capture_is_halted(&machine->memory, &snapshot_at(machine, TEXT_64 + 4, 0)->state),
                         cases[i].halted);
        assert_false(
            vp_capture_is_halted(&machine->memory, &snapshot_at(machine, TEXT_64 + 4, VP_VCPU_USER)->state));
    }
    machine_free(machine);
}

static const struct kallsyms_style styles[] = {
    {8, 8, ADDRESS_WORDS, false, false, 0},               /* up to 4.5 */
    {8, 8, ADDRESS_OFFSETS_AND_PER_CPU, false, false, 0}, /* up to 4.19 */
    {8, 4, ADDRESS_OFFSETS_AND_PER_CPU, false, false, 0}, /* 5.x */
    {8, 4, ADDRESS_OFFSETS_AND_PER_CPU, false, true, 0},  /* 6.1 */
    {8, 4, ADDRESS_OFFSETS_AND_PER_CPU, true, false, 0},  /* 6.12 */
    {8, 4, ADDRESS_OFFSETS, true, false, 0},              /* without absolute per-CPU symbols */
    {4, 4, ADDRESS_WORDS, false, false, 0},
    {4, 4, ADDRESS_OFFSETS, false, true, 0},
    {4, 4, ADDRESS_OFFSETS, true, false, 0},
    {8, 4, ADDRESS_FROM_ITSELF, true, false, TEXT_64 + RODATA}, /* 7.x */
    {4, 4, ADDRESS_FROM_ITSELF, true, false, TEXT_32 + RODATA},
    {4, 4, ADDRESS_WORDS, true, false, 0},
};

static struct vp_ksyms make_symbols(uint64_t text, const char *prefix, bool per_cpu)
{
    struct vp_ksyms symbols = {0};
    if (per_cpu)
        vp_ksyms_add(&symbols, 0x1fb80, 'A', "current_task");
    vp_ksyms_add(&symbols, text, 'T', "_stext");
    for (unsigned i = 0; i < FUNCTIONS; i++) {
        char name[300];
        snprintf(name, sizeof name, "%s%0*u", prefix, i == 700 ? 200 : 1, i); /* one needs a longer length */
        vp_ksyms_add(&symbols, text + (uint64_t)i * FUNCTION_SIZE, 't', name);
    }
    vp_ksyms_add(&symbols, text + (uint64_t)FUNCTIONS * FUNCTION_SIZE, 'T', "_etext");
    return symbols;
}

/* Returns the read-only data. */
static uint8_t *place_kernel(struct machine *machine, uint64_t text, const struct vp_ksyms *symbols,
                             const struct kallsyms_style *style, uint64_t flags)
{
    struct vp_buffer data = {0};
    vp_buffer_string(&data, "Linux version 9.8.7-test (nobody@nowhere)");
    for (int digit = '0'; digit <= '9'; digit++) /* a decoy */
        vp_buffer_string(&data, (char[]){(char)digit, 0});
    write_kallsyms(&data, symbols, style);
    machine_place(machine, text, NULL, (size_t)FUNCTIONS * FUNCTION_SIZE, flags & PAGE_WRITE);
    uint8_t *placed = machine_place(machine, text + RODATA, data.at, data.count, flags);
    vp_buffer_free(&data);
    return placed;
}

TEST(every_kallsyms_layout_is_found_booted_or_not)
{
    static const uint64_t rights[] = {PAGE_NO_EXECUTE, 0, PAGE_WRITE};
    for (size_t i = 0; i < VP_COUNT(styles) * VP_COUNT(rights); i++) {
        const struct kallsyms_style *style = &styles[i / VP_COUNT(rights)];
        uint64_t text = style->word == 8 ? TEXT_64 : TEXT_32;
        struct machine *machine = machine_new(style->word == 8 ? VP_PAGING_4_LEVEL : VP_PAGING_PAE);
        struct vp_ksyms symbols = make_symbols(text, "fn_", style->addresses == ADDRESS_OFFSETS_AND_PER_CPU);
        struct vp_discovery found;
        place_kernel(machine, text, &symbols, style, rights[i % VP_COUNT(rights)]);
        assert_true(vp_discover(&machine->space, text + 100, &found));
        assert_int_equal(found.landmark, text + RODATA);
        assert_int_equal(found.symbols.all.count, symbols.all.count);
        for (size_t n = 0; n < symbols.all.count; n++) {
            assert_string_equal(found.symbols.all.at[n].name, symbols.all.at[n].name);
            assert_int_equal(found.symbols.all.at[n].address, symbols.all.at[n].address);
            assert_int_equal(found.symbols.all.at[n].type, symbols.all.at[n].type);
        }
        vp_ksyms_free(&found.symbols);
        vp_ksyms_free(&symbols);
        machine_free(machine);
    }
}

/* Tables that point to themselves map the whole address space, all of it full of decoys. */
TEST(endless_memory_is_searched_only_so_far)
{
    for (int decoys = 0; decoys <= 1; decoys++) {
        struct machine *machine = machine_new(VP_PAGING_4_LEVEL);
        uint64_t *root = (uint64_t *)(machine->bytes + machine->space.root);
        for (size_t i = 0; i < 512; i++)
            root[i] = machine->space.root | 1;
        for (size_t i = 0; decoys && i < 10; i++)
            ((uint16_t *)(root + 100))[i] = (uint16_t)('0' + i);
        struct vp_discovery found;
        assert_false(vp_discover(&machine->space, 0, &found));
        assert_in_range(machine->reads, 1, 100000);
        machine_free(machine);
    }
}

static unsigned notes;

static void count_note(void *context, const char *text, const char *remedy)
{
    (void)context;
    notes += strstr(text, "encrypted") && remedy[0];
}

static struct machine *machine_with_kernel(void)
{
    struct machine *machine = machine_new(VP_PAGING_4_LEVEL);
    struct vp_ksyms symbols = make_symbols(TEXT_64, "fn_", false);
    place_kernel(machine, TEXT_64, &symbols, &styles[5], PAGE_NO_EXECUTE);
    vp_ksyms_free(&symbols);
    return machine;
}

static struct vp_guest *guest_of(struct machine *machine)
{
    struct vp_err err;
    return vp_guest_new(
        &(struct vp_guest_options){
            .memory = machine->memory, .kernel_fd = -1, .stacks = true, .note = count_note},
        &err);
}

static struct vp_frame leaf_at(struct vp_guest *guest, const struct machine *machine, uint64_t pc,
                               uint32_t flags)
{
    struct vp_sample sample;
    vp_guest_resolve(guest, snapshot_at(machine, pc, flags), &sample);
    assert_int_equal(sample.depth, 1);
    assert_int_equal(sample.end, flags & VP_VCPU_HALTED ? VP_END_COMPLETE : VP_END_GUEST_NOT_HELD);
    assert_string_equal(sample.task.thread, flags & VP_VCPU_HALTED ? "[idle]" : "[vcpu 0]");
    assert_int_equal(sample.frames[0].address, pc);
    return sample.frames[0];
}

TEST(each_obstacle_has_its_reason)
{
    struct machine *machine = machine_with_kernel();
    struct vp_guest *guest = guest_of(machine);
    assert_string_equal(leaf_at(guest, machine, TEXT_64 + 1, VP_VCPU_HALTED).symbol, "fn_0");
    assert_string_equal(vp_guest_release(guest), "9.8.7-test");
    assert_int_equal(leaf_at(guest, machine, TEXT_64 + RODATA - 1, 0).unnamed,
                     VP_UNNAMED_GUEST_LAYOUT_UNKNOWN);
    assert_int_equal(leaf_at(guest, machine, 0x400000, VP_VCPU_USER).unnamed,
                     VP_UNNAMED_GUEST_LAYOUT_UNKNOWN);
    assert_int_equal(leaf_at(guest, machine, TEXT_64, VP_VCPU_NESTED).unnamed, VP_UNNAMED_NESTED_GUEST);
    for (int i = 0; i < 2; i++)
        assert_int_equal(leaf_at(guest, machine, TEXT_64, VP_VCPU_ENCRYPTED).unnamed,
                         VP_UNNAMED_GUEST_UNREADABLE);
    assert_int_equal(notes, 1);
    machine->space.root = FAKE_RAM;
    assert_int_equal(leaf_at(guest, machine, TEXT_64, 0).unnamed, VP_UNNAMED_GUEST_UNREADABLE);
    vp_guest_free(guest);
    machine_free(machine);
}

TEST(a_backlog_is_named_without_reading_the_guest)
{
    struct machine *machine = machine_with_kernel();
    struct vp_guest *guest = guest_of(machine);
    struct vp_snapshot *snapshot = snapshot_at(machine, TEXT_64 + FUNCTION_SIZE, 0);
    snapshot->state.time = 1;
    for (int i = 0; i < 3; i++) { /* it is found, checked, and then known */
        struct vp_sample sample;
        machine->reads = 0;
        vp_guest_resolve(guest, snapshot, &sample);
        assert_string_equal(sample.frames[0].symbol, "fn_1");
    }
    assert_int_equal(machine->reads, 0);
    vp_guest_free(guest);
    machine_free(machine);
}

/* As after a kexec: the same addresses, while the old kernel is still whole in memory. */
TEST(a_new_kernel_never_gets_the_old_names)
{
    struct machine *machine = machine_new(VP_PAGING_4_LEVEL);
    struct vp_ksyms old = make_symbols(TEXT_64, "old_", false), new = make_symbols(TEXT_64, "new_", false);
    place_kernel(machine, TEXT_64, &old, &styles[5], PAGE_NO_EXECUTE);
    struct vp_guest *guest = guest_of(machine);
    assert_string_equal(leaf_at(guest, machine, TEXT_64 + FUNCTION_SIZE, 0).symbol, "old_1");
    machine->space.root = machine_pages(machine, VP_PAGE);
    place_kernel(machine, TEXT_64, &new, &styles[5], PAGE_NO_EXECUTE);
    const char *symbol = NULL;
    for (int i = 0; i < 100 && !symbol; i++)
        symbol = leaf_at(guest, machine, TEXT_64 + FUNCTION_SIZE, 0).symbol;
    assert_non_null(symbol);
    assert_string_equal(symbol, "new_1");
    vp_guest_free(guest);
    vp_ksyms_free(&old);
    vp_ksyms_free(&new);
    machine_free(machine);
}

/* The samples of a process may be read only after it has ended, and its tables have been used anew. */
TEST(freed_page_tables_say_nothing_of_the_kernel)
{
    struct machine *machine = machine_with_kernel();
    struct vp_guest *guest = guest_of(machine);
    assert_string_equal(leaf_at(guest, machine, TEXT_64 + FUNCTION_SIZE, 0).symbol, "fn_1");
    machine->space.root = machine_pages(machine, VP_PAGE);
    uint64_t seed = 1;
    for (int i = 0; i < 400; i++) {
        for (size_t byte = 0; i >= 200 && byte < VP_PAGE; byte++) /* first zeros, then anything */
            machine->bytes[machine->space.root + byte] = (uint8_t)random_next(&seed);
        leaf_at(guest, machine, i % 2 ? 0x400000 : TEXT_64, i % 2 ? VP_VCPU_USER : 0);
        assert_string_equal(vp_guest_release(guest), "9.8.7-test");
    }
    vp_guest_free(guest);
    machine_free(machine);
}

TEST(programs_of_a_new_kernel_show_that_the_old_one_is_gone)
{
    struct machine *machine = machine_with_kernel();
    struct vp_guest *guest = guest_of(machine);
    assert_string_equal(leaf_at(guest, machine, TEXT_64 + FUNCTION_SIZE, 0).symbol, "fn_1");
    machine->space.root = machine_pages(machine, VP_PAGE);
    machine_place(machine, 0x400000, NULL, VP_PAGE, PAGE_USER);
    for (int i = 0; i < 100; i++)
        leaf_at(guest, machine, 0x400000, VP_VCPU_USER);
    assert_string_equal(vp_guest_release(guest), "");
    vp_guest_free(guest);
    machine_free(machine);
}

/* A hypervisor whose first snapshots have tables that are gone. Its probe shares this with the test. */
static struct forking {
    struct vp_hv hv;
    struct machine *machine;
    unsigned snapshots, freed;
    uint64_t freed_root;
} * forking;

static struct vp_hv *attach(const struct vp_guest_spec *spec, const struct vp_hv_listener *listener,
                            struct vp_err *err)
{
    (void)spec, (void)err;
    forking->hv = (struct vp_hv){.listener = *listener,
                                 .method = "",
                                 .vcpus = 1,
                                 .running = true,
                                 .event_fd = -1,
                                 .memory = forking->machine->memory,
                                 .memory_fd = -1};
    return &forking->hv;
}

static bool update(struct vp_hv *hv, struct vp_err *err)
{
    (void)hv, (void)err;
    return true;
}

static enum vp_hv_result take(struct vp_hv *hv, uint32_t vcpu, const struct vp_capture_program *program,
                              struct vp_snapshot *out)
{
    (void)hv, (void)vcpu, (void)program;
    *out = *snapshot_at(forking->machine, TEXT_64, 0);
    if (forking->snapshots++ < forking->freed)
        out->state.page_root = forking->freed_root;
    return VP_HV_TAKEN;
}

static void detach(struct vp_hv *hv)
{
    (void)hv;
}

TEST(a_probe_is_ready_once_it_has_found_the_kernel_or_tried_enough)
{
    static const struct vp_hv_ops ops = {
        .attach = attach, .update = update, .snapshot = take, .detach = detach};
    static const struct vp_guest_kind kind = {.name = "test", .hv = &ops};
    static const unsigned cases[][2] = {{0, 1}, {1, 2}, {5, 6}, {1000, 8}};
    struct machine *machine = machine_with_kernel();
    forking = mmap(NULL, sizeof *forking, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (size_t i = 0; i < VP_COUNT(cases); i++) {
        *forking = (struct forking){
            .machine = machine, .freed = cases[i][0], .freed_root = machine_pages(machine, VP_PAGE)};
        struct vp_err err;
        struct vp_guest_spec spec = {.kind = &kind, .target = "guest", .frequency = 99, .hold_frequency = 99};
        struct vp_source *source = vp_probe_open(&spec, 1, &err);
        assert_true(source && source->ops->prepare(source, &err));
        assert_int_equal(forking->snapshots, cases[i][1]);
        source->ops->free(source);
    }
    munmap(forking, sizeof *forking);
    machine_free(machine);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_kind_of_page_translates),
        cmocka_unit_test(a_copy_joins_adjacent_pages_and_stops_at_a_hole),
        cmocka_unit_test(an_operand_is_not_taken_for_a_halt),
        cmocka_unit_test(every_kallsyms_layout_is_found_booted_or_not),
        cmocka_unit_test(endless_memory_is_searched_only_so_far),
        cmocka_unit_test(each_obstacle_has_its_reason),
        cmocka_unit_test(a_backlog_is_named_without_reading_the_guest),
        cmocka_unit_test(a_new_kernel_never_gets_the_old_names),
        cmocka_unit_test(freed_page_tables_say_nothing_of_the_kernel),
        cmocka_unit_test(programs_of_a_new_kernel_show_that_the_old_one_is_gone),
        cmocka_unit_test(a_probe_is_ready_once_it_has_found_the_kernel_or_tried_enough),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
