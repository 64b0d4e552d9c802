/* function.h: JavaScript functions. V8 describes each in a SharedFunctionInfo, called `shared` here. */
#pragma once

#include "runtime/v8/code.h"

/* These give NULL for a function that cannot be read. The first has lines only if given the bytecode. */
const struct vp_function *vp_v8_function(const struct vp_v8_heap *heap, uint64_t shared, uint64_t bytecode);
/* Bytecode does not point to its function, so this takes a closure that may be of that function. The closure
 * need not be there any more: a function counts only if it has that bytecode. */
const struct vp_function *vp_v8_function_of_bytecode(const struct vp_v8_heap *heap, uint64_t bytecode,
                                                     uint64_t closure);

uint64_t vp_v8_bytecode_of(const struct vp_v8_heap *heap, uint64_t shared);

/* The line at that offset in the bytecode. It is 0 until V8 has needed the function's lines itself. */
uint32_t vp_v8_bytecode_line(const struct vp_function *function, uint64_t offset);
uint64_t vp_v8_baseline_bytecode(const struct vp_v8_heap *heap, const struct vp_v8_code *code);
uint32_t vp_v8_baseline_line(const struct vp_v8_heap *heap, const struct vp_v8_code *code,
                             const struct vp_function *function, uint64_t address);
