/* cpu.h: what the reader of PHP needs to know of machine code, the compiler's and the JIT's. */
#pragma once

#include "runtime/binary.h"

/* The native frame that the evaluator makes. Compiled code is jumped to, and so runs in that frame too.
 * Places are given by how far they are below the caller's stack pointer. */
struct vp_php_evaluator {
    uint32_t size;          /* 0 if it is not known */
    uint32_t frame_pointer; /* 0 if compiled code may not have that */
    uint32_t return_address;
    uint32_t saved[VP_MAX_REGISTERS]; /* 0 for a register that is not */
};

struct vp_php_cpu {
    /* Builds by GCC reserve these two, and the JIT needs such a build. */
    unsigned frame_register, instruction_register;
    unsigned scratch; /* the most that compiled code takes below the evaluator's frame, at a trace's exit */
    /* What php_version_id returns; 0 if its code is not understood. */
    uint32_t (*returned_number)(const struct vp_binary *binary, uint64_t function);
    struct vp_php_evaluator (*measure_evaluator)(const struct vp_binary *binary, uint64_t function);
};

extern const struct vp_php_cpu vp_php_x86_64, vp_php_arm64;
