/* The facts are from V8's codegen/arm64/register-arm64.h, execution/arm64/frame-constants-arm64.h and
 * regexp/arm64. */
#include "runtime/arm64/code.h"
#include "runtime/v8/arm64/leaf.h"

enum { MOST_INSTRUCTIONS = 12 };

static uint32_t word_in_file(const struct vp_binary *binary, uint64_t address)
{
    uint32_t word;
    return vp_binary_read(binary, address, &word, sizeof word) ? word : 0;
}

/* A register has 0 unless it is known. */
static uint64_t getter_result(const struct vp_binary *binary, uint64_t pc)
{
    uint64_t values[VP_FOLLOWED_REGISTERS] = {0};
    for (unsigned i = 0; i < MOST_INSTRUCTIONS; i++, pc += VP_A64_SIZE) {
        uint32_t word = word_in_file(binary, pc);
        enum vp_a64_flow flow = vp_a64_step_of(word).flow;
        uint64_t base = values[vp_a64_field(word, 5, 5)], number = vp_a64_field(word, 10, 12), result = 0;
        unsigned width = 1u << (word >> 30);
        if (flow != VP_A64_NEXT)
            return flow == VP_A64_RETURN ? values[VP_X0] : 0;
        if ((word & 0xffe00c00) == 0xf8600800) /* ldr, with an index */
            return base;
        if (vp_a64_is_adrp(word))
            result = vp_a64_page(word, pc);
        else if ((word & 0x9f000000) == 0x10000000) /* adr, which a linker may put in its place */
            result = pc + (uint64_t)vp_a64_signed(word, 5, 19) * 4 + vp_a64_field(word, 29, 2);
        else if (base && (word & 0xffc00000) == 0x91000000) /* add */
            result = base + number;
        else if (base && (word & 0xbfc00000) == 0xb9400000) /* ldr */
            vp_binary_read(binary, base + number * width, &result, width);
        values[vp_a64_field(word, 0, 5)] = result;
    }
    return 0;
}

static int64_t branch_distance(const uint8_t *bytes)
{
    struct vp_a64_step step = vp_a64_step_of(vp_a64_at(bytes, 0));
    return step.flow == VP_A64_BRANCH ? step.distance - VP_A64_SIZE : 0;
}

/* With V8's own control flow integrity, which Node leaves off, code starts with a landing pad and its exits
 * are longer. */
static bool is_unknown_build(const struct vp_binary *binary, uint64_t builtin)
{
    return (word_in_file(binary, builtin) & 0xffffff3f) == 0xd503241f;
}

const struct vp_v8_cpu vp_v8_arm64 = {
    .closure = VP_X0 + 1,
    .bytecode = VP_X19 + 1,
    .offset = VP_X19,
    .saved_by_entry = 144, /* x19 to x28, and d8 to d15 */
    .saved_by_regexp = 80,
    .branch_size = VP_A64_SIZE,
    .branch_distance = branch_distance,
    .getter_result = getter_result,
    .examine_leaf = vp_a64_examine_v8_leaf,
    .examine_caller = vp_a64_examine_v8_caller,
    .is_unknown_build = is_unknown_build,
};
