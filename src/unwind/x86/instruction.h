/* instruction.h: splits x86 code into instructions. It is our own, since the agent is linked statically and
 * the tables of a disassembler would outweigh it. */
#pragma once

#include "base/cursor.h"

enum { VP_X86_LONGEST = 15, VP_X86_ESCAPED = 0x100, VP_X86_VECTOR = 0x2000, VP_X86_NONE = 16 };

struct vp_x86_instruction {
    unsigned length;
    /* Plus VP_X86_ESCAPED times its map: 1 after 0F, 2 after 0F 38, and so on. Plus VP_X86_VECTOR after a
     * VEX, EVEX or XOP. */
    unsigned opcode;
    unsigned prefix; /* F2 or F3, else 66, else 0 */
    bool wide, has_rex;
    bool in_memory, indexed, in_segment; /* of the operand `rm`; the segment is fs or gs */
    /* Registers as the encoding numbers them. `rm` is also a base, or the one in the opcode's low bits. */
    unsigned reg, rm, third;
    int64_t displacement, immediate;
};

/* `word` is 8 or 4. False for a trap, and for what no program runs; it still has a length. */
bool vp_x86_decode(const uint8_t bytes[VP_X86_LONGEST], unsigned word, struct vp_x86_instruction *out);
