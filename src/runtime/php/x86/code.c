/* What is known of PHP's machine code, the compiler's and the JIT's. */
#include "runtime/php/interpreter.h"
#include "unwind/arch.h"
#include "unwind/x86/registers.h"

/* Builds by GCC reserve these two, and the JIT needs such a build. */
enum { FRAME_REGISTER = VP_R14, INSTRUCTION_REGISTER = VP_R15 };
enum { MAX_FRAME = 16 << 10 };
enum { MAX_SCRATCH = 512 }; /* that compiled code takes below the evaluator's frame, at a trace's exit */

static bool skip(const uint8_t **code, const char *bytes)
{
    bool same = memcmp(*code, bytes, strlen(bytes)) == 0;
    *code += same ? strlen(bytes) : 0;
    return same;
}

#define ENDBR64 "\xf3\x0f\x1e\xfa"
#define MOV_RSP_TO_RBP "\x48\x89\xe5"

uint32_t vp_php_returned_number(const struct vp_binary *binary, uint64_t function)
{
    uint8_t bytes[16];
    const uint8_t *code = bytes;
    if (!vp_binary_read(binary, function, bytes, sizeof bytes))
        return 0;
    skip(&code, ENDBR64);
    skip(&code, "\x55");
    skip(&code, MOV_RSP_TO_RBP);
    return skip(&code, "\xb8") ? (uint32_t)vp_load(code, 4) : 0;
}

struct vp_php_evaluator vp_php_measure_evaluator(const struct vp_binary *binary, uint64_t function)
{
    static const struct {
        const char *code;
        uint8_t number;
    } pushes[] = {{"\x53", VP_RBX},     {"\x55", VP_RBP},     {"\x41\x54", VP_R12},
                  {"\x41\x55", VP_R13}, {"\x41\x56", VP_R14}, {"\x41\x57", VP_R15}};
    struct vp_php_evaluator evaluator = {0};
    uint8_t bytes[64];
    const uint8_t *code = bytes;
    if (!vp_binary_read(binary, function, bytes, sizeof bytes))
        return evaluator;
    skip(&code, ENDBR64);
    for (const uint8_t *before = NULL; code != before && code < bytes + sizeof bytes / 2;) {
        before = code;
        for (size_t i = 0; i < VP_COUNT(pushes); i++)
            if (evaluator.saved_count < VP_PHP_MAX_SAVED && skip(&code, pushes[i].code))
                evaluator.saved[evaluator.saved_count++] = pushes[i].number;
        /* A move between two registers. */
        if ((code[0] & 0xfa) == 0x48 && code[1] == 0x89 && code[2] >= 0xc0)
            code += 3;
    }
    uint32_t locals = skip(&code, "\x48\x83\xec")       ? *code
                      : skip(&code, "\x48\x81\xec")     ? (uint32_t)vp_load(code, 2)
                      : skip(&code, "\x48\x83\xc4\x80") ? 128
                                                        : 0;
    evaluator.size = locals ? locals + 8u * evaluator.saved_count : 0;
    return evaluator;
}

/* The evaluator is always called through a pointer. */
static bool may_return_from_evaluator(const struct vp_php_interpreter *php, struct vp_memory *memory,
                                      uint64_t address)
{
    uint8_t code[VP_CALL_BYTES];
    return address - php->code < php->code_size &&
           vp_read_live(memory, address - sizeof code, code, sizeof code) &&
           vp_arch_of(VP_ABI_X86_64)->call_before(code, &(int64_t){0}) == VP_CALL_INDIRECT;
}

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
    if (php->layout.version < 800 || evaluator->size == 0 || !vp_register_known(frame, FRAME_REGISTER) ||
        !is_script_frame(memory, frame->value[FRAME_REGISTER]))
        return false;
    for (unsigned scratch = 0; scratch <= MAX_SCRATCH; scratch += 8) {
        uint64_t slot = frame->value[VP_RSP] + scratch + evaluator->size, back = vp_copied_word(memory, slot);
        if (!may_return_from_evaluator(php, memory, back))
            continue;
        *caller = *frame;
        caller->known &= vp_arch_of(VP_ABI_X86_64)->preserved;
        vp_register_set(caller, VP_RIP, back);
        vp_register_set(caller, VP_RSP, slot + 8);
        for (unsigned i = 0; i < evaluator->saved_count; i++)
            vp_register_set(caller, evaluator->saved[i], vp_copied_word(memory, slot -= 8));
        return true;
    }
    return false;
}

uint64_t vp_php_running_instruction(const struct vp_registers *registers, uint64_t frame)
{
    return vp_register_known(registers, FRAME_REGISTER) && registers->value[FRAME_REGISTER] == frame &&
                   vp_register_known(registers, INSTRUCTION_REGISTER)
               ? registers->value[INSTRUCTION_REGISTER]
               : 0;
}
