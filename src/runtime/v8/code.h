/* code.h: finds the machine code that V8 has generated at an address. */
#pragma once

#include "runtime/v8/heap.h"

struct vp_v8_code {
    enum {
        VP_V8_CODE_OTHER,
        VP_V8_CODE_TRAMPOLINE,
        VP_V8_CODE_REGEXP,
        VP_V8_CODE_BASELINE,
        VP_V8_CODE_OPTIMIZED
    } kind;
    uint64_t start, size;
    uint64_t data; /* baseline code's bytecode, or optimized code's deoptimization data */
    uint64_t positions;
};

/* Tries the object that was there the last time, which takes only a few reads. */
bool vp_v8_recall_code(const struct vp_v8_heap *heap, uint64_t address, struct vp_v8_code *out);
/* V8 has no index of its code, so this looks for the nearest header before the address. */
bool vp_v8_search_code(const struct vp_v8_heap *heap, uint64_t address, struct vp_v8_code *out);
