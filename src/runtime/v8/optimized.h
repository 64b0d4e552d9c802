/* optimized.h: the functions in Maglev's and TurboFan's code, inlined ones too. */
#pragma once

#include "runtime/v8/code.h"

/* The SharedFunctionInfo of the outer function. */
uint64_t vp_v8_optimized_function(const struct vp_v8_heap *heap, const struct vp_v8_code *code);
/* Adds those that run in the sample's native frame of that number. */
void vp_v8_add_optimized(const struct vp_v8_heap *heap, const struct vp_v8_code *code,
                         struct vp_runtime_sample *sample, size_t native);
