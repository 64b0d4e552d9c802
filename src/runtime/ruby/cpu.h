/* cpu.h: what the reader of Ruby needs to know of machine code, the compiler's and YJIT's. */
#pragma once

#include "runtime/binary.h"
#include "runtime/memory.h"

/* Where the interpreter's own code is. */
struct vp_ruby_code {
    uint64_t start, size;
};

struct vp_ruby_cpu {
    unsigned larger_mutex; /* by how many bytes a pthread_mutex_t is larger than on x86-64 */
    /* The registers in which the evaluator and compiled code keep their control frame. */
    unsigned evaluators_frame, compiled_frame;
    /* The first variable that a function loads; 0 if its code is not understood. */
    uint64_t (*first_variable)(const struct vp_binary *binary, uint64_t function);
    /* False if these are not the registers of YJIT's code, in that execution context. */
    bool (*leave_compiled)(struct vp_ruby_code code, struct vp_memory *memory, uint64_t context,
                           const struct vp_registers *frame, struct vp_registers *caller);
};

static inline bool vp_register_holds(const struct vp_registers *registers, unsigned number, uint64_t value)
{
    return vp_register_known(registers, number) && registers->value[number] == value;
}

extern const struct vp_ruby_cpu vp_ruby_x86_64, vp_ruby_arm64;
