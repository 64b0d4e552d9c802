#include "unwind/arch.h"

#include <dwarf.h>
#include <elf.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "unwind/arm64/effects.h"
#include "unwind/arm64/instruction.h"
#include "unwind/arm64/registers.h"

static enum vp_call call_before(const uint8_t code[VP_CALL_BYTES], int64_t *displacement)
{
    struct vp_a64_step step = vp_a64_step_of(vp_a64_at(code, VP_CALL_BYTES / VP_A64_SIZE - 1));
    *displacement = step.distance - VP_A64_SIZE;
    return step.flow == VP_A64_CALL            ? VP_CALL_DIRECT
           : step.flow == VP_A64_CALL_REGISTER ? VP_CALL_INDIRECT
                                               : VP_CALL_NONE;
}

/* stp x29, x30, [sp...; add x29, sp, #N */
static bool makes_frame(const uint8_t *code, size_t count)
{
    bool saved = false;
    for (size_t i = 0; i < count / VP_A64_SIZE; i++) {
        saved |= (vp_a64_at(code, i) & 0xff407fff) == 0xa9007bfd;
        if (saved && (vp_a64_at(code, i) & 0xffc003ff) == 0x910003fd)
            return true;
    }
    return false;
}

static bool is_return(const uint8_t code[VP_RETURN_BYTES])
{
    return vp_a64_step_of(vp_a64_at(code, 0)).flow == VP_A64_RETURN;
}

/* It clears the frame pointer and the link register, and ends in a jump, or in a call to abort. */
static size_t entry_code_size(const uint8_t *code, size_t count)
{
    size_t at = 0, words = count / VP_A64_SIZE;
    while (at < words && vp_a64_is_hint(vp_a64_at(code, at)))
        at++;
    if (at + 2 > words || vp_a64_at(code, at) != 0xd280001d || vp_a64_at(code, at + 1) != 0xd280001e)
        return 0;
    for (enum vp_a64_flow last = VP_A64_NEXT; at < words; at++) {
        enum vp_a64_flow flow = vp_a64_step_of(vp_a64_at(code, at)).flow;
        if (flow == VP_A64_JUMP || flow == VP_A64_JUMP_REGISTER || (flow == VP_A64_CALL && last == flow))
            return (at + 1) * VP_A64_SIZE;
        last = flow;
    }
    return 0;
}

/* mov x8, #93; svc: the system call exit. */
static bool ends_thread(const uint8_t code[VP_THREAD_END_BYTES])
{
    return vp_a64_at(code, 0) == 0xd2800ba8 && vp_a64_at(code, 1) == VP_A64_SVC;
}

/* An emulator's pc is after the wfi or wfit. KVM's may be at it. */
static bool follows_halt(const uint8_t around_pc[VP_HALT_BYTES])
{
    for (size_t i = 0; i < VP_HALT_BYTES / VP_A64_SIZE; i++)
        if (vp_a64_at(around_pc, i) == 0xd503207f || (vp_a64_at(around_pc, i) & ~0x1fu) == 0xd5031020)
            return true;
    return false;
}

/* A stub ends in a jump and its padding. A landing pad and a check of the slot's signature make it longer. */
static uint32_t plt_stub_size(const uint8_t *section, size_t size, size_t at)
{
    enum { LONGEST = 64 };
    uint32_t length = 0;
    for (bool jumped = false; length < LONGEST && at + length + VP_A64_SIZE <= size; length += VP_A64_SIZE) {
        uint32_t word = vp_a64_at(section + at + length, 0);
        enum vp_a64_flow flow = vp_a64_step_of(word).flow;
        if (jumped && word != VP_A64_NOP && flow != VP_A64_TRAP)
            break;
        jumped |= flow == VP_A64_JUMP_REGISTER;
    }
    return length ? length : VP_A64_SIZE;
}

/* adrp x16, PAGE; ldr x17, [x16, #OFFSET] */
static uint64_t plt_slot(const uint8_t *code, size_t size, uint64_t address, uint64_t got)
{
    (void)got;
    size_t at = vp_a64_is_hint(vp_a64_at(code, 0));
    if ((at + 2) * VP_A64_SIZE > size || !vp_a64_is_adrp(vp_a64_at(code, at)) ||
        !vp_a64_is_load(vp_a64_at(code, at + 1)))
        return 0;
    return vp_a64_page(vp_a64_at(code, at), address + at * VP_A64_SIZE) +
           vp_a64_load_offset(vp_a64_at(code, at + 1));
}

/* x29 points just under the frame, wherever sp is. But in the prologue and the epilogue it is the caller's,
 * and points just under that frame. The first load fails if the runtime has cleared x29. */
static bool go_switching_rule(int32_t size, struct vp_made_rule *out)
{
    enum { BY_FP = DW_OP_breg0 + VP_X29, BY_SP = DW_OP_breg0 + VP_ARM64_SP };
    const uint8_t low = (uint8_t)size, high = (uint8_t)(size >> 8);
    // clang-format off
    const uint8_t cfa[] = {
        BY_FP, 8, DW_OP_deref, DW_OP_drop,
        BY_FP, 8, BY_SP, 0, DW_OP_minus, DW_OP_const2u, low, high, DW_OP_ne, /* is x29 this frame's? */
        DW_OP_const2u, low, high, DW_OP_mul, BY_FP, 8, DW_OP_plus};
    // clang-format on
    _Static_assert(sizeof cfa <= sizeof out->expressions, "room for the expression");
    memcpy(out->expressions, cfa, sizeof cfa);
    out->rule = (struct vp_rule){
        .expressions = out->expressions,
        .cfa = {0, sizeof cfa, 0, VP_RECOVER_IS_EXPRESSION},
        .switches_stacks = true,
        .saved_count = 2,
        .saved = {{-size, 0, VP_ARM64_PC, VP_RECOVER_AT_OFFSET}, {-8, 0, VP_X29, VP_RECOVER_IS_OFFSET}}};
    return size <= UINT16_MAX;
}

/* Go keeps the return address at the stack pointer, and its caller's frame pointer just under that. */
static bool go_rule(const struct vp_arch *arch, enum vp_go_frame kind, int32_t size,
                    struct vp_made_rule *room)
{
    (void)arch;
    enum { INJECTED_SIZE = 16 };
    struct vp_rule *out = &room->rule;
    if (kind == VP_GO_SWITCHES_STACKS && size > 0)
        return go_switching_rule(size, room);
    /* To inject a call, the runtime first pushes the link register. */
    int32_t whole = size + (kind == VP_GO_INJECTED ? INJECTED_SIZE : 0);
    *out = (struct vp_rule){.cfa = {whole, 0, VP_ARM64_SP, VP_RECOVER_IS_OFFSET},
                            .signal_frame = kind == VP_GO_INJECTED,
                            .saved_count = 1,
                            .saved = {{VP_X30, 0, VP_ARM64_PC, VP_RECOVER_IN_REGISTER}}};
    if (size > 0) {
        out->saved[0] = (struct vp_saved){-whole, 0, VP_ARM64_PC, VP_RECOVER_AT_OFFSET};
        out->saved[out->saved_count++] = (struct vp_saved){-whole - 8, 0, VP_X29, VP_RECOVER_AT_OFFSET};
    }
    if (kind == VP_GO_INJECTED)
        out->saved[out->saved_count++] = (struct vp_saved){-INJECTED_SIZE, 0, VP_X30, VP_RECOVER_AT_OFFSET};
    return kind != VP_GO_SWITCHES_STACKS;
}

/* The stack holds a siginfo_t and then a ucontext_t, with x0 to x30, sp and pc in a row. */
static bool signal_rule(struct vp_code *code, uint64_t pc, bool is_call, struct vp_rule *out)
{
    enum { REGISTERS = 128 + 176 + 8 };
    const uint32_t ask_for_sigreturn = 0xd2801168; /* mov x8, #139 */
    for (uint64_t into = 0; into <= (is_call ? 0 : 2 * VP_A64_SIZE); into += VP_A64_SIZE) {
        uint8_t bytes[2 * VP_A64_SIZE];
        vp_code_fetch(code, pc - into, bytes, sizeof bytes);
        if (vp_a64_at(bytes, 0) != ask_for_sigreturn || vp_a64_at(bytes, 1) != VP_A64_SVC)
            continue;
        out->cfa = (struct vp_saved){REGISTERS, 0, VP_ARM64_SP, VP_RECOVER_IS_OFFSET};
        for (unsigned i = 0; i <= VP_ARM64_PC; i++)
            out->saved[out->saved_count++] = (struct vp_saved){i * 8, 0, i, VP_RECOVER_AT_OFFSET};
        return out->signal_frame = true;
    }
    return false;
}

static bool is_branch(const char *text)
{
    static const char *const starts[] = {"b ", "b.", "bc.", "bl ", "cbz ", "cbnz ", "tbz ", "tbnz "};
    for (size_t i = 0; i < VP_COUNT(starts); i++)
        if (vp_starts_with(text, starts[i]))
            return true;
    return false;
}

const struct vp_arch vp_arch_arm64 = {
    .name = "aarch64",
    .objdump = {"aarch64-linux-gnu-objdump", "binutils-aarch64-linux-gnu", "-maarch64", "-Maliases",
                "-Maliases", is_branch},
    .interrupt_entry = "el1h_64_",
    .elf_machine = EM_AARCH64,
    .word = 8,
    .alignment = VP_A64_SIZE,
    .call_alignment = 16,
    .sp = VP_ARM64_SP,
    .fp = VP_X29,
    .pc = VP_ARM64_PC,
    .link = VP_X30,
    .first_argument = VP_X0,
    .preserved = (UINT64_C(2) << VP_X29) - (UINT64_C(1) << VP_X19),
    .address_widths = {48, 52, 47, 42, 39, 36},
    .call_before = call_before,
    .makes_frame = makes_frame,
    .entry_code_size = entry_code_size,
    .ends_thread = ends_thread,
    .is_return = is_return,
    .follows_halt = follows_halt,
    .plt_stub_size = plt_stub_size,
    .plt_slot = plt_slot,
    .go_rule = go_rule,
    .execute = vp_arm64_execute,
    .signal_rule = signal_rule,
};
