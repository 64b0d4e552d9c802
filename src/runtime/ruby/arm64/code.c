#include "base/memory.h"
#include "runtime/returns.h"
#include "runtime/ruby/cpu.h"
#include "unwind/arm64/instruction.h"
#include "unwind/arm64/registers.h"

enum { X20 = 20, X21 }; /* compiled code has its control frame in x19, and then its context and its stack */
enum { SLOT = 16, MAX_PUSHED = 24 }; /* slots, by YJIT's entry and around its calls */

/* adrp, and a load from that register. */
static uint64_t first_variable(const struct vp_binary *binary, uint64_t function)
{
    uint32_t code[16];
    if (!function || !vp_binary_read(binary, function, code, sizeof code))
        return 0;
    for (size_t i = 0; i < VP_COUNT(code); i++)
        for (size_t j = i + 1; vp_a64_is_adrp(code[i]) && j < VP_COUNT(code); j++)
            if (vp_a64_is_load(code[j]) && vp_a64_field(code[j], 5, 5) == vp_a64_field(code[i], 0, 5))
                return vp_a64_page(code[i], function + i * VP_A64_SIZE) + vp_a64_load_offset(code[j]);
    return 0;
}

/* Is the code's frame still to be made, or gone? It may sign the link register first, and check it last. */
static bool lacks_frame(struct vp_memory *memory, uint64_t pc)
{
    const uint32_t push = 0xa9bf7bfd, set_frame_pointer = 0x910003fd;
    uint32_t word = (uint32_t)vp_live_number(memory, pc, VP_A64_SIZE);
    if (vp_a64_is_hint(word))
        word = (uint32_t)vp_live_number(memory, pc + VP_A64_SIZE, VP_A64_SIZE);
    return word == push || word == set_frame_pointer || vp_a64_step_of(word).flow == VP_A64_RETURN;
}

/* The entry makes a frame, and pushes three registers. Compiled methods then call one another without the
 * native stack. What is left, the common unwinder finds by the link register. */
static bool leave_compiled(struct vp_ruby_code code, struct vp_memory *memory, uint64_t context,
                           const struct vp_registers *frame, struct vp_registers *caller)
{
    const struct vp_arch *arch = vp_arch_of(VP_ABI_ARM64);
    uint64_t sp = frame->value[VP_ARM64_SP], fp = frame->value[VP_X29];
    /* Only within the entry and the exit is the context not in its register. */
    uint64_t most = vp_register_holds(frame, X20, context) ? MAX_PUSHED : X21 - VP_X19 + 1;
    uint64_t back = vp_register_known(frame, VP_X29) && fp - sp <= most * SLOT
                        ? vp_return_to(arch, memory, fp + 8, code.start, code.size)
                        : 0;
    if (!back || lacks_frame(memory, frame->value[VP_ARM64_PC]))
        return false;
    *caller = *frame;
    caller->known &= arch->preserved;
    vp_register_set(caller, VP_ARM64_PC, back);
    vp_register_set(caller, VP_ARM64_SP, fp + SLOT);
    vp_register_set(caller, VP_X29, vp_copied_word(memory, fp));
    for (unsigned number = VP_X19; number <= X21 && fp - sp >= SLOT; number++)
        vp_register_set(caller, number, vp_copied_word(memory, fp -= SLOT));
    return true;
}

const struct vp_ruby_cpu vp_ruby_arm64 = {
    .larger_mutex = 8, .evaluators_frame = X20, .compiled_frame = VP_X19, first_variable, leave_compiled};
