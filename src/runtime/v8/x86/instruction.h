/* instruction.h: splits x86-64 code into instructions, as far as V8's assembler knows them. */
#pragma once

#include "base/cursor.h"

enum { VP_X86_LONGEST = 15, VP_X86_ESCAPED = 0x100, VP_X86_VECTOR = 0x200, VP_X86_NONE = 16 };

struct vp_x86_instruction {
    unsigned length;
    unsigned opcode; /* plus VP_X86_ESCAPED after 0F; VP_X86_VECTOR for all with longer escapes */
    bool wide;
    bool in_memory, indexed; /* of the operand `rm` */
    /* Registers as the encoding numbers them. `rm` is also a base, or the one in the opcode's low bits. */
    unsigned reg, rm;
    int64_t displacement, immediate;
};

bool vp_x86_decode(const uint8_t bytes[VP_X86_LONGEST], struct vp_x86_instruction *out);
