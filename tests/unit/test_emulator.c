/* QEMU's state of a CPU, in layouts that no release has, is planted in this process's own heap. */
#include <inttypes.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/text.h"
#include "source/qemu/cpu.h"
#include "unit/check.h"
#include "unwind/x86/registers.h"

#define GDT UINT64_C(0xfffffe0000001000)
#define IDT UINT64_C(0xfffffe0000000000)
#define CR0 UINT64_C(0x80050033)
enum { CR4 = 0x6f0, MODE = 1 << 22 | 1 << 15 | 1 << 14 | 1 << 7 | 3, WORDS = 512, FIRST = 160 };

struct cpu {
    uint64_t *words;
    size_t ip, mode, segments, control; /* indexes of words */
    size_t root;                        /* 3 past `control`, unless QEMU is to confound us */
    uint64_t seed;
};

static void run_on(struct cpu *cpu)
{
    for (size_t i = 0; i < 16; i++)
        cpu->words[FIRST + i] = 0x7f0000000000 + random_below(&cpu->seed, 1u << 30);
    cpu->words[cpu->ip] = 0x401000 + random_below(&cpu->seed, 4096);
    cpu->words[cpu->ip + 2] = cpu->words[FIRST]; /* an operand of the last comparison */
    cpu->words[cpu->root] = 0x1000 * (1 + random_below(&cpu->seed, 1000));
}

static char *show_registers(void *context)
{
    static const char *const names[] = {"RAX", "RCX", "RDX", "RBX", "RSP", "RBP", "RSI", "RDI",
                                        "R8 ", "R9 ", "R10", "R11", "R12", "R13", "R14", "R15"};
    struct cpu *cpu = context;
    VP_SCOPED(vp_buffer_free) struct vp_buffer text = {0};
    run_on(cpu);
    for (size_t i = 0; i < VP_COUNT(names); i++)
        vp_buffer_printf(&text, "%s=%" PRIx64 " ", names[i], cpu->words[FIRST + i]);
    vp_buffer_printf(&text,
                     "RIP=%" PRIx64 " CPL=3 HLT=0\nCS =0033 0 ffffffff\nTR =0040 3000 4087\nGDT= %" PRIx64
                     " 7f\nIDT= %" PRIx64 " fff\nCR0=%" PRIx64 " CR3=%" PRIx64 " CR4=%x EFER=d01\n",
                     cpu->words[cpu->ip], GDT, IDT, CR0, cpu->words[cpu->root], CR4);
    cpu->words[cpu->ip] += random_below(&cpu->seed, 4) * 8;
    return vp_strdup(vp_buffer_text(&text));
}

/* Nothing else of the heap can be read. */
static bool read_process(void *context, uint64_t address, void *out, size_t count)
{
    const struct cpu *cpu = context;
    uint64_t start = (uintptr_t)cpu->words;
    for (size_t i = 0; i < count; i++)
        ((uint8_t *)out)[i] =
            address + i - start < WORDS * 8 ? ((const uint8_t *)cpu->words)[address + i - start] : 0;
    return true;
}

static bool find(struct cpu *cpu, struct vp_emulated_cpu *where)
{
    static const uint64_t segments[][3] = {
        {1, 0, 0xffffffff}, {7, 0x3000, 0x4087}, {8, GDT, 0x7f}, {9, IDT, 0xfff}};
    memset(cpu->words, 0, WORDS * 8);
    cpu->words[cpu->ip + 1] = 0x202;
    cpu->words[cpu->mode] = MODE | UINT64_C(1) << 32;
    for (size_t i = 0; i < VP_COUNT(segments); i++)
        memcpy(&cpu->words[cpu->segments + 3 * segments[i][0] + 1], &segments[i][1], 16);
    cpu->words[cpu->control] = CR0;
    cpu->words[cpu->control + 4] = CR4;
    struct vp_emulator_access access = {
        getpid(), {read_process, cpu}, &(struct vp_ram_map){0}, show_registers, .context = cpu};
    return vp_qemu_x86.find(&access, where);
}

TEST(each_part_is_found_wherever_it_lies_and_a_part_that_disagrees_refuses_all)
{
    /* The heap proper, even where a sanitizer has an allocator of its own. */
    struct cpu cpu = {.words = sbrk(WORDS * 8), .seed = 5};
    for (int round = 0; round < 6; round++) {
        struct vp_emulated_cpu where;
        struct vp_vcpu_state got;
        cpu.ip = FIRST + (round < 2 ? 16u << round : 16 + random_below(&cpu.seed, 40));
        cpu.mode = cpu.ip + 4 + random_below(&cpu.seed, 8);
        cpu.segments = cpu.mode + 1 + random_below(&cpu.seed, 4);
        cpu.control = cpu.segments + 30 + random_below(&cpu.seed, 10);
        cpu.root = cpu.control + 3;
        assert_true(find(&cpu, &where));
        run_on(&cpu);
        assert_true(vp_qemu_x86.read(&(struct vp_guest_memory){read_process, &cpu}, &where, &got));
        assert_int_equal(got.registers.value[VP_RIP], cpu.words[cpu.ip]);
        assert_int_equal(got.registers.value[VP_RSP], cpu.words[FIRST + 4]);
        assert_int_equal(got.page_root, cpu.words[cpu.root]);
        assert_true(got.flags == VP_VCPU_USER && got.paging == VP_PAGING_4_LEVEL);
        cpu.root = cpu.control + 2;
        assert_false(find(&cpu, &where));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_part_is_found_wherever_it_lies_and_a_part_that_disagrees_refuses_all),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
