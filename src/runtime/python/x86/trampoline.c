#include "runtime/python/cpu.h"
#include "unwind/arch.h"
#include "unwind/x86/registers.h"

enum { LONGEST = 11 };

/* Each makes room for one word, calls RCX, takes the word back and returns. */
static const struct stub {
    uint8_t code[LONGEST], size;
    uint8_t pushed, popped; /* the word is there from the first offset on, and before the second */
    bool saves_rbp;
} stubs[] = {
    {{0x48, 0x83, 0xec, 0x08, 0xff, 0xd1, 0x48, 0x83, 0xc4, 0x08, 0xc3}, 11, 4, 10, false},
    {{0x55, 0x48, 0x89, 0xe5, 0xff, 0xd1, 0x5d, 0xc3}, 8, 1, 7, true},
};

static const struct stub *stub_at(struct vp_memory *memory, uint64_t pc, unsigned *offset)
{
    static const uint8_t endbr64[] = {0xf3, 0x0f, 0x1e, 0xfa};
    uint8_t code[LONGEST];
    bool at_mark =
        vp_read_live(memory, pc, code, sizeof endbr64) && memcmp(code, endbr64, sizeof endbr64) == 0;
    pc += at_mark ? sizeof endbr64 : 0;
    for (const struct stub *stub = stubs; stub < stubs + VP_COUNT(stubs); stub++)
        for (*offset = 0; *offset < stub->size; ++*offset)
            if (vp_read_live(memory, pc - *offset, code, stub->size) &&
                memcmp(code, stub->code, stub->size) == 0)
                return stub;
    return NULL;
}

/* They are never freed. */
static const struct stub *known_stub_at(struct vp_runtime_sample *sample, uint64_t pc, unsigned *offset)
{
    uint64_t key = vp_hash_bytes(&pc, sizeof pc);
    const uint8_t *known = vp_functions_find(sample->functions, key);
    const struct stub *stub = known ? &stubs[known[0]] : stub_at(&sample->memory, pc, offset);
    if (known)
        *offset = known[1];
    else if (stub)
        vp_functions_keep(sample->functions, key, (uint8_t[]){(uint8_t)(stub - stubs), (uint8_t)*offset}, 2);
    return stub;
}

static bool leave_trampoline(struct vp_runtime_sample *sample, const struct vp_registers *frame,
                             struct vp_registers *caller)
{
    unsigned offset;
    struct vp_memory *memory = &sample->memory;
    const struct stub *stub = known_stub_at(sample, frame->value[VP_RIP], &offset);
    if (!stub)
        return false;
    uint64_t sp = frame->value[VP_RSP], pc;
    *caller = *frame;
    caller->known &= vp_arch_of(frame->abi)->preserved;
    if (offset >= stub->pushed && offset < stub->popped) {
        if (stub->saves_rbp)
            vp_register_set(caller, VP_RBP, vp_copied_word(memory, sp));
        sp += sizeof(uint64_t);
    }
    vp_register_set(caller, VP_RIP, pc = vp_copied_word(memory, sp));
    vp_register_set(caller, VP_RSP, sp + sizeof(uint64_t));
    return pc != 0;
}

const struct vp_python_cpu vp_python_x86_64 = {leave_trampoline};
