#include "runtime/v8/x86/leaf.h"
#include "unwind/x86/instruction.h"
#include "unwind/x86/registers.h"

enum { MOST_INSTRUCTIONS = 8, LOAD = 0x8b, LOAD_ADDRESS = 0x8d, SET_RAX = 0xb8, RETURN = 0xc3 };

static uint64_t getter_result(const struct vp_binary *binary, uint64_t pc)
{
    uint64_t result = 0;
    for (unsigned i = 0; i < MOST_INSTRUCTIONS; i++) {
        uint8_t bytes[VP_X86_LONGEST];
        struct vp_x86_instruction next;
        if (!vp_binary_read(binary, pc, bytes, sizeof bytes) || !vp_x86_decode(bytes, 8, &next))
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

/* Only a long conditional one. */
static int64_t branch_distance(const uint8_t *bytes)
{
    return bytes[0] == 0x0f && bytes[1] >> 4 == 8 ? (int32_t)vp_load(bytes + 2, 4) : 0;
}

const struct vp_v8_cpu vp_v8_x86_64 = {
    .closure = VP_RDI,
    .bytecode = VP_R12,
    .offset = VP_R9,
    .branch_size = 6,
    .branch_distance = branch_distance,
    .getter_result = getter_result,
    .examine_leaf = vp_x86_examine_v8_leaf,
};
