#include "runtime/python/cpu.h"
#include "unwind/arch.h"
#include "unwind/arm64/instruction.h"
#include "unwind/arm64/registers.h"

/* It pushes the frame pointer and the link register, sets the first, calls x3, and pops both. Before that it
 * may sign the link register, and after it check that. */
static const uint32_t stub[] = {0xa9bf7bfd, 0x910003fd, 0xd63f0060, 0xa8c17bfd};
enum state { NO_STUB, OUTSIDE_FRAME, IN_FRAME };

static enum state state_at(struct vp_memory *memory, uint64_t pc)
{
    enum { COUNT = sizeof stub / sizeof *stub };
    uint32_t code[COUNT];
    for (int done = -1; done <= COUNT + 1; done++)
        if (vp_read_live(memory, pc - (uint64_t)done * VP_A64_SIZE, code, sizeof code) &&
            memcmp(code, stub, sizeof code) == 0)
            return done > 0 && done < COUNT ? IN_FRAME : OUTSIDE_FRAME;
    return NO_STUB;
}

static bool leave_trampoline(struct vp_runtime_sample *sample, const struct vp_registers *frame,
                             struct vp_registers *caller)
{
    uint64_t pc = frame->value[VP_ARM64_PC], sp = frame->value[VP_ARM64_SP],
             key = vp_hash_bytes(&pc, sizeof pc);
    const uint8_t *known = vp_functions_find(sample->functions, key);
    uint8_t state = known ? *known : state_at(&sample->memory, pc);
    if (state == NO_STUB)
        return false;
    if (!known) /* they are never freed */
        vp_functions_keep(sample->functions, key, &state, sizeof state);
    *caller = *frame;
    caller->known &= vp_arch_of(VP_ABI_ARM64)->preserved;
    pc = vp_register_known(frame, VP_X30) ? frame->value[VP_X30] : 0;
    if (state == IN_FRAME) {
        vp_register_set(caller, VP_X29, vp_copied_word(&sample->memory, sp));
        pc = vp_copied_word(&sample->memory, sp + 8);
        sp += 16;
    }
    vp_register_set(caller, VP_ARM64_PC, pc);
    vp_register_set(caller, VP_ARM64_SP, sp);
    return pc != 0;
}

const struct vp_python_cpu vp_python_arm64 = {leave_trampoline};
