#include "unwind/arch.h"

#include <string.h>

#include "base/cursor.h"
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

static bool is_return(uint8_t opcode)
{
    return opcode == 0xc3 || opcode == 0xc2;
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

const struct vp_arch vp_arch_x86_64 = {
    .word = 8,
    .sp = VP_RSP,
    .fp = VP_RBP,
    .pc = VP_RIP,
    .preserved = 1 << VP_RBX | 1 << VP_RBP | 1 << VP_R12 | 1 << VP_R13 | 1 << VP_R14 | 1 << VP_R15,
    .call_before = call_before,
    .makes_frame = makes_frame_64,
    .is_return = is_return,
    .follows_halt = follows_halt,
};

const struct vp_arch vp_arch_i386 = {
    .word = 4,
    .sp = VP_ESP,
    .fp = VP_EBP,
    .pc = VP_EIP,
    .preserved = 1 << VP_EBX | 1 << VP_EBP | 1 << VP_ESI | 1 << VP_EDI,
    .call_before = call_before,
    .makes_frame = makes_frame_32,
    .is_return = is_return,
    .follows_halt = follows_halt,
};
