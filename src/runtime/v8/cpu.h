/* cpu.h: what V8's reader needs to know of machine code, as a table for each CPU. */
#pragma once

#include "runtime/runtime.h"

enum { VP_V8_EXIT_SIZE = 4 }; /* of each exit to the deoptimizer */

/* A frame in V8's code. */
struct vp_v8_leaf {
    struct vp_runtime_sample *sample;
    const struct vp_registers *registers;
    uint64_t start, size; /* of its builtin or its function */
    bool is_baseline, is_regexp;
    bool (*is_v8_code)(const void *context, uint64_t address);
    const void *context;
};

enum vp_v8_leaf_state {
    VP_V8_FRAMED,    /* the frame pointer is its own */
    VP_V8_FRAMELESS, /* it is still the caller's, or is again. Only this one fills *caller */
    VP_V8_LOST,      /* the same, but the return address was not found */
};

struct vp_v8_cpu {
    /* The registers with the closure that is being called, and with a handler's bytecode and its place in
     * that. */
    unsigned closure, bytecode, offset;
    /* How many bytes of C's registers these two kinds of code save above their return address. */
    unsigned saved_by_entry, saved_by_regexp;
    unsigned branch_size;

    /* How far past its end the branch in these bytes leads; 0 if they are none that can reach an exit. */
    int64_t (*branch_distance)(const uint8_t *bytes);
    /* What the function at that address returns, if that is a constant; or the table that it looks its
     * argument up in. 0 if its code is not as simple as that. */
    uint64_t (*getter_result)(const struct vp_binary *binary, uint64_t address);
    /* For an interrupted frame. */
    enum vp_v8_leaf_state (*examine_leaf)(const struct vp_v8_leaf *leaf, struct vp_registers *caller);

    /* These two may be NULL. The first is for a builtin that waits for a call. */
    enum vp_v8_leaf_state (*examine_caller)(const struct vp_v8_leaf *leaf, struct vp_registers *caller);
    /* Do the builtins at that address show a kind of build that is not known? */
    bool (*is_unknown_build)(const struct vp_binary *binary, uint64_t builtins);
};

extern const struct vp_v8_cpu vp_v8_x86_64, vp_v8_arm64;
