#include "unwind/arch.h"

#include <elf.h>
#include <string.h>

#include "base/cursor.h"
#include "base/memory.h"
#include "unwind/x86/effects.h"
#include "unwind/x86/registers.h"

/* The length of "FF /2" with this ModRM byte and the byte after it, or 0 if it is another instruction. */
static unsigned indirect_call_length(uint8_t modrm, uint8_t sib)
{
    unsigned mod = modrm >> 6, rm = modrm & 7;
    if ((modrm >> 3 & 7) != 2)
        return 0;
    if (mod == 3)
        return 2;
    bool absolute = mod == 0 && (rm == 5 || (rm == 4 && (sib & 7) == 5));
    return 2 + (rm == 4) + (mod == 1 ? 1 : mod == 2 || absolute ? 4 : 0);
}

static enum vp_call call_before(const uint8_t code[VP_CALL_BYTES], int64_t *displacement)
{
    const uint8_t *end = code + VP_CALL_BYTES;
    if (end[-5] == 0xe8) {
        *displacement = vp_sign_extend(vp_load(end - 4, 4), 32);
        return VP_CALL_DIRECT;
    }
    for (int length = 2; length <= 7; length++) {
        const uint8_t *at = end - length;
        if (at[0] == 0xff && indirect_call_length(at[1], length > 2 ? at[2] : 0) == (unsigned)length)
            return VP_CALL_INDIRECT;
    }
    return VP_CALL_NONE;
}

/* push bp; mov bp, sp, which has two encodings. */
static bool makes_frame_64(const uint8_t *code, size_t count)
{
    return memmem(code, count, "\x55\x48\x89\xe5", 4) || memmem(code, count, "\x55\x48\x8b\xec", 4);
}

static bool makes_frame_32(const uint8_t *code, size_t count)
{
    return memmem(code, count, "\x55\x89\xe5", 3) || memmem(code, count, "\x55\x8b\xec", 3);
}

static bool is_return(const uint8_t code[VP_RETURN_BYTES])
{
    return code[0] == 0xc3 || code[0] == 0xc2;
}

#define STARTS_WITH(code, count, bytes)                                                                      \
    ((count) >= sizeof(bytes) - 1 && memcmp(code, bytes, sizeof(bytes) - 1) == 0)

/* A program's clears the frame pointer, and ends in a call and a hlt. The loader's passes the stack pointer
 * to a function, and ends in a jump to the program through a register. */
static size_t entry_code_size(const uint8_t *code, size_t count)
{
    enum { HLT = 0xf4 };
    size_t at = STARTS_WITH(code, count, "\xf3\x0f\x1e") && count >= 4 ? 4 : 0; /* endbr */
    const uint8_t *first = code + at;
    size_t left = count - at;
    bool of_program = STARTS_WITH(first, left, "\x31\xed");
    const char *jump =
        STARTS_WITH(first, left, "\x48\x89\xe7\xe8") ? "\x41\xff\xe4"
        : STARTS_WITH(first, left, "\x89\xe0\xe8") || STARTS_WITH(first, left, "\x89\xe0\x83\xec\x0c\x50\xe8")
            ? "\xff\xe7"
            : NULL;
    const uint8_t *found = jump ? memmem(first, left, jump, strlen(jump)) : NULL;
    if (found)
        return (size_t)(found - code) + strlen(jump);
    for (at = VP_CALL_BYTES; of_program && at < count; at++)
        if (code[at] == HLT && call_before(code + at - VP_CALL_BYTES, &(int64_t){0}) != VP_CALL_NONE)
            return at + 1;
    return 0;
}

/* The function's result goes to the system call exit: in glibc's way, or in musl's. */
static bool ends_thread_64(const uint8_t code[VP_THREAD_END_BYTES])
{
    return STARTS_WITH(code, VP_THREAD_END_BYTES, "\x48\x89\xc7\xb8\x3c\0\0\0\x0f\x05") ||
           STARTS_WITH(code, VP_THREAD_END_BYTES, "\x89\xc7\x31\xc0\xb0\x3c\x0f\x05\xf4");
}

static bool ends_thread_32(const uint8_t code[VP_THREAD_END_BYTES])
{
    return STARTS_WITH(code, VP_THREAD_END_BYTES, "\x89\xc3\xb8\x01\0\0\0\xcd\x80") ||
           STARTS_WITH(code, VP_THREAD_END_BYTES, "\x89\xc3\xb8\x01\0\0\0\x65\xff\x15");
}

/* x86 code cannot be read backwards with certainty, and 0xf4 is also a common operand, so a halt counts
 * only in the settings in which kernels and firmware use it. */
static bool follows_halt(const uint8_t around_pc[VP_HALT_BYTES])
{
    const uint8_t *code = around_pc + VP_HALT_BYTES / 2 - 3; /* three bytes before the pc, and one at it */
    enum {
        HLT = 0xf4,
        STI = 0xfb,
        CLI = 0xfa,
        RET = 0xc3,
        JMP = 0xeb,
        LONG_JMP = 0xe9,
        IMMEDIATE_GROUP = 0x83
    };
    if (code[0] == 0x0f && code[1] == 0x01 && (code[2] == 0xc9 || code[2] == 0xfb)) /* mwait, mwaitx */
        return true;
    if (code[2] != HLT || code[0] == IMMEDIATE_GROUP)
        return false;
    if (code[1] == STI || code[1] == CLI)
        return true;
    bool is_branch = (code[1] & 0xf0) == 0x70 || (code[1] & 0xf0) == 0xe0;
    bool is_arithmetic = code[1] < 0x40 && (code[1] & 5) == 1;
    bool is_move = code[1] >= 0x84 && code[1] <= 0x8d;
    bool is_frame_slot = (code[1] & 0xc7) == 0x45;
    return !is_branch && !is_arithmetic && !is_move && !is_frame_slot &&
           (code[3] == RET || code[3] == JMP || code[3] == LONG_JMP || code[3] == CLI);
}

/* Stubs that are never bound lazily have eight bytes: a jump and two of padding. */
static uint32_t plt_stub_size(const uint8_t *code, size_t size, size_t at)
{
    (void)at;
    return size >= 8 && code[0] == 0xff && (code[1] == 0x25 || code[1] == 0xa3) && code[6] != 0x68 ? 8 : 16;
}

/* A stub is "jmp *SLOT", perhaps after an endbr, a prefix or, in mold's, the loading of its number. */
static uint64_t plt_slot(const uint8_t *code, size_t size, uint64_t address, uint64_t got, bool wide)
{
    size_t at = code[0] == 0xf3 ? 4 : 0;
    at += at + 6 < size && code[at] == 0x41 && code[at + 1] == 0xbb ? 6 : code[at] == 0xb9 ? 5 : 0;
    at += at < size && code[at] == 0xf2;
    if (at + 6 > size || code[at] != 0xff)
        return 0;
    uint64_t operand = (uint64_t)vp_sign_extend(vp_load(code + at + 2, 4), 32);
    if (code[at + 1] == 0x25)
        return wide ? address + at + 6 + operand : (uint32_t)operand;
    return code[at + 1] == 0xa3 && got ? (uint32_t)(got + operand) : 0;
}

static uint64_t plt_slot_64(const uint8_t *code, size_t size, uint64_t address, uint64_t got)
{
    return plt_slot(code, size, address, got, true);
}

static uint64_t plt_slot_32(const uint8_t *code, size_t size, uint64_t address, uint64_t got)
{
    return plt_slot(code, size, address, got, false);
}

/* Only the frame pointer, which 32-bit Go lacks, leads back to a goroutine's own stack. */
static bool go_rule(const struct vp_arch *arch, enum vp_go_frame kind, int32_t size, struct vp_made_rule *out)
{
    int32_t word = (int32_t)arch->word;
    bool switches = kind == VP_GO_SWITCHES_STACKS;
    out->rule = (struct vp_rule){
        .cfa = {switches ? 2 * word : size + word, 0, (uint8_t)(switches ? arch->fp : arch->sp),
                VP_RECOVER_IS_OFFSET},
        .signal_frame = kind == VP_GO_INJECTED,
        .switches_stacks = switches,
        .saved_count = word == 8 && (switches || size > 0) ? 2 : 1,
        .saved = {{-word, 0, (uint8_t)arch->pc, VP_RECOVER_AT_OFFSET},
                  {-2 * word, 0, (uint8_t)arch->fp, VP_RECOVER_AT_OFFSET}},
    };
    return !switches || word == 8;
}

/* The stack holds a ucontext_t. The code asks for the system call rt_sigreturn. */
static bool signal_rule_64(struct vp_code *code, uint64_t pc, bool is_call, struct vp_rule *out)
{
    enum { REGISTERS = 40, FIRST_LENGTH = 7 };
    static const uint8_t order[] = {VP_R8,  VP_R9,  VP_R10, VP_R11, VP_R12, VP_R13, VP_R14, VP_R15, VP_RDI,
                                    VP_RSI, VP_RBP, VP_RBX, VP_RDX, VP_RAX, VP_RCX, VP_RSP, VP_RIP};
    const uint8_t trampoline[] = {0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05};
    const uint64_t places[] = {0, FIRST_LENGTH, sizeof trampoline};
    for (size_t i = 0; i < (is_call ? 1 : VP_COUNT(places)); i++) {
        uint8_t bytes[sizeof trampoline];
        vp_code_fetch(code, pc - places[i], bytes, sizeof bytes);
        if (memcmp(bytes, trampoline, sizeof bytes) != 0)
            continue;
        out->cfa = (struct vp_saved){REGISTERS, 0, VP_RSP, VP_RECOVER_IS_OFFSET};
        for (size_t slot = 0; slot < sizeof order; slot++)
            out->saved[out->saved_count++] =
                (struct vp_saved){(int32_t)slot * 8, 0, order[slot], VP_RECOVER_AT_OFFSET};
        return out->signal_frame = true;
    }
    return false;
}

static bool is_branch(const char *text)
{
    return text[0] == 'j' || strstr(text, "call") || strstr(text, "jmp");
}

const struct vp_arch vp_arch_x86_64 = {
    .name = "x86_64",
    .objdump = {"x86_64-linux-gnu-objdump", "binutils-x86-64-linux-gnu", "-mi386:x86-64", "-Matt", "-Mintel",
                is_branch},
    .interrupt_entry = "asm_",
    .elf_machine = EM_X86_64,
    .word = 8,
    .alignment = 1,
    .call_alignment = 16,
    .sp = VP_RSP,
    .fp = VP_RBP,
    .pc = VP_RIP,
    .link = VP_RIP,
    .first_argument = VP_RDI,
    .preserved = 1 << VP_RBX | 1 << VP_RBP | 1 << VP_R12 | 1 << VP_R13 | 1 << VP_R14 | 1 << VP_R15,
    .call_before = call_before,
    .makes_frame = makes_frame_64,
    .entry_code_size = entry_code_size,
    .ends_thread = ends_thread_64,
    .is_return = is_return,
    .follows_halt = follows_halt,
    .plt_stub_size = plt_stub_size,
    .plt_slot = plt_slot_64,
    .go_rule = go_rule,
    .execute = vp_x86_64_execute,
    .signal_rule = signal_rule_64,
};

const struct vp_arch vp_arch_i386 = {
    .name = "i686",
    .objdump = {"x86_64-linux-gnu-objdump", "binutils-x86-64-linux-gnu", "-mi386", "-Matt", "-Mintel",
                is_branch},
    .interrupt_entry = "asm_",
    .elf_machine = EM_386,
    .word = 4,
    .alignment = 1,
    .call_alignment = 4,
    .sp = VP_ESP,
    .fp = VP_EBP,
    .pc = VP_EIP,
    .link = VP_EIP,
    .first_argument = VP_EBX,
    .preserved = 1 << VP_EBX | 1 << VP_EBP | 1 << VP_ESI | 1 << VP_EDI,
    .call_before = call_before,
    .makes_frame = makes_frame_32,
    .entry_code_size = entry_code_size,
    .ends_thread = ends_thread_32,
    .is_return = is_return,
    .follows_halt = follows_halt,
    .plt_stub_size = plt_stub_size,
    .plt_slot = plt_slot_32,
    .go_rule = go_rule,
    .execute = vp_i386_execute,
};
