#include "runtime/v8/cpu.h"
#include "runtime/v8/x86/instruction.h"

enum { MOST_INSTRUCTIONS = 8, LOAD = 0x8b, LOAD_ADDRESS = 0x8d, SET_RAX = 0xb8, RETURN = 0xc3 };

uint64_t vp_v8_getter_result(const struct vp_binary *binary, const char *symbol)
{
    uint64_t pc = vp_binary_symbol(binary, symbol), result = 0;
    for (unsigned i = 0; pc && i < MOST_INSTRUCTIONS; i++) {
        uint8_t bytes[VP_X86_LONGEST];
        struct vp_x86_instruction next;
        if (!vp_binary_read(binary, pc, bytes, sizeof bytes) || !vp_x86_decode(bytes, &next))
            break;
        pc += next.length;
        if (next.opcode == RETURN)
            return result;
        if (next.opcode == SET_RAX)
            result = (uint64_t)next.immediate;
        if (next.opcode == LOAD && next.indexed)
            return next.rm == VP_X86_NONE ? (uint64_t)next.displacement : result;
        if ((next.opcode != LOAD && next.opcode != LOAD_ADDRESS) || !next.in_memory || next.indexed)
            continue;
        uint64_t address = (next.rm == VP_X86_NONE ? pc : result) + (uint64_t)next.displacement;
        result = next.opcode == LOAD ? 0 : address;
        if (next.opcode == LOAD && !vp_binary_read(binary, address, &result, next.wide ? 8 : 4))
            break;
    }
    return 0;
}
