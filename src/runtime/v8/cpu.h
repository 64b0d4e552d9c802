/* cpu.h: what V8's reader needs to know of machine code. */
#pragma once

#include "runtime/runtime.h"

enum { VP_V8_EXIT_SIZE = 4 }; /* of each exit to the deoptimizer */

enum { VP_V8_BRANCH_SIZE = 6 };

/* How far past its end a long conditional branch leads; 0 if the bytes are none. */
int64_t vp_v8_branch_distance(const uint8_t bytes[static VP_V8_BRANCH_SIZE]);

/* What the exported function returns, if that is a constant; or the table that it looks its argument up in.
 * 0 if its code is not as simple as that. */
uint64_t vp_v8_getter_result(const struct vp_binary *binary, const char *symbol);

/* An interrupted frame in V8's code. */
struct vp_v8_leaf {
    struct vp_runtime_sample *sample;
    const struct vp_registers *registers;
    uint64_t baseline_start; /* 0 if the code is of another kind */
    bool (*is_v8_code)(const void *context, uint64_t address);
    const void *context;
};

enum vp_v8_leaf_state {
    VP_V8_FRAMED,    /* the frame pointer is its own */
    VP_V8_FRAMELESS, /* it is still the caller's, or is again. Only this one fills *caller */
    VP_V8_LOST,      /* the same, but the return address was not found */
};

enum vp_v8_leaf_state vp_v8_examine_leaf(const struct vp_v8_leaf *leaf, struct vp_registers *caller);
/* The closure that is being called, for code that has not made its frame yet. */
uint64_t vp_v8_called_closure(const struct vp_registers *registers);
/* Where a bytecode's handler is in that bytecode, as a frame would have it; 0 if it runs another. */
uint64_t vp_v8_handler_offset(const struct vp_registers *registers, uint64_t bytecode);
