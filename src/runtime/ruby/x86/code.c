#include "base/cursor.h"
#include "base/memory.h"
#include "runtime/returns.h"
#include "runtime/ruby/cpu.h"
#include "unwind/x86/registers.h"

enum { MAX_PUSHED = 24 }; /* words, by YJIT's entry and around its calls */

static uint64_t first_variable(const struct vp_binary *binary, uint64_t function)
{
    enum { LOAD_SIZE = 7 };
    uint8_t code[48];
    if (!function || !vp_binary_read(binary, function, code, sizeof code))
        return 0;
    for (size_t i = 0; i + LOAD_SIZE <= sizeof code; i++) /* mov offset(%rip), a register */
        if ((code[i] & 0xfb) == 0x48 && code[i + 1] == 0x8b && (code[i + 2] & 0xc7) == 0x05)
            return function + i + LOAD_SIZE + (uint64_t)(int64_t)(int32_t)vp_load(code + i + 3, 4);
    return 0;
}

/* Compiled methods call one another without the native stack. So it has only what their entry pushed, and no
 * stale words: the first return address is the one. */
static bool leave_compiled(struct vp_ruby_code code, struct vp_memory *memory, uint64_t context,
                           const struct vp_registers *frame, struct vp_registers *caller)
{
    static const uint8_t saved[] = {VP_R13, VP_R12, VP_RBX};
    uint64_t sp = frame->value[VP_RSP], slot = sp;
    /* The context is the entry's first argument, and then stays in R12. */
    size_t most = vp_register_holds(frame, VP_R12, context)
                      ? MAX_PUSHED
                      : VP_COUNT(saved) + vp_register_holds(frame, VP_RDI, context);
    while (!vp_return_to(vp_arch_of(VP_ABI_X86_64), memory, slot, code.start, code.size))
        if ((slot += 8) - sp >= 8 * most)
            return false;
    *caller = *frame;
    caller->known &= vp_arch_of(VP_ABI_X86_64)->preserved;
    vp_register_set(caller, VP_RIP, vp_copied_word(memory, slot));
    vp_register_set(caller, VP_RSP, slot + 8);
    /* With --yjit-perf it first makes a frame, and pads that. */
    if (vp_register_holds(frame, VP_RBP, slot - 8)) {
        vp_register_set(caller, VP_RBP, vp_copied_word(memory, slot - 8));
        slot -= VP_MIN(slot - sp, UINT64_C(16));
    }
    for (size_t i = 0; i < VP_COUNT(saved) && slot != sp; i++)
        vp_register_set(caller, saved[i], vp_copied_word(memory, slot -= 8));
    return true;
}

const struct vp_ruby_cpu vp_ruby_x86_64 = {
    .evaluators_frame = VP_R15, .compiled_frame = VP_R13, first_variable, leave_compiled};
