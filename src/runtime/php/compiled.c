/* Steps out of the code that PHP's JIT makes. */
#include "runtime/php/interpreter.h"
#include "runtime/returns.h"

enum { MAX_FRAME = 16 << 10 };

/* Other generated code, such as PCRE's, keeps other things in that register. */
static bool is_script_frame(struct vp_memory *memory, uint64_t frame)
{
    uint64_t top = 0, function = vp_copied_word(memory, frame + VP_PHP_FRAME_FUNCTION);
    uint64_t type = vp_copied_number(memory, function + VP_PHP_FUNCTION_TYPE, 1);
    /* One that returns has left the chain, and lies just above its caller. */
    return type == VP_PHP_USER || type == VP_PHP_EVAL ||
           (vp_read_note(memory, VP_PHP_NOTED_TOP, &top) && top && frame > top && frame - top < MAX_FRAME);
}

bool vp_php_leave_compiled(const struct vp_php_interpreter *php, struct vp_memory *memory,
                           const struct vp_registers *frame, struct vp_registers *caller)
{
    const struct vp_php_evaluator *evaluator = &php->evaluator;
    const struct vp_arch *arch = vp_arch_of(frame->abi);
    if (php->layout.version < 800 || evaluator->size == 0 ||
        !vp_register_known(frame, php->cpu->frame_register) ||
        !is_script_frame(memory, frame->value[php->cpu->frame_register]))
        return false;
    uint64_t lowest = frame->value[arch->sp] + evaluator->size;
    for (uint64_t sp = lowest; sp - lowest <= php->cpu->scratch; sp += 8) {
        bool fits = !evaluator->frame_pointer || frame->value[arch->fp] == sp - evaluator->frame_pointer;
        /* The evaluator is always called through a pointer. */
        uint64_t back =
            fits ? vp_return_to(arch, memory, sp - evaluator->return_address, php->code, php->code_size) : 0;
        if (!back)
            continue;
        *caller = *frame;
        caller->known &= arch->preserved;
        vp_register_set(caller, arch->pc, back);
        vp_register_set(caller, arch->sp, sp);
        for (unsigned i = 0; i < VP_MAX_REGISTERS; i++)
            if (evaluator->saved[i])
                vp_register_set(caller, i, vp_copied_word(memory, sp - evaluator->saved[i]));
        return true;
    }
    return false;
}

uint64_t vp_php_running_instruction(const struct vp_php_interpreter *php,
                                    const struct vp_registers *registers, uint64_t frame)
{
    return vp_register_known(registers, php->cpu->frame_register) &&
                   registers->value[php->cpu->frame_register] == frame &&
                   vp_register_known(registers, php->cpu->instruction_register)
               ? registers->value[php->cpu->instruction_register]
               : 0;
}
