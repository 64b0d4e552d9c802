/* flow.h: follows an nmethod's instructions from a place that is not one of its points. */
#pragma once

#include "runtime/jvm/hotspot.h"

/* The first point that the code at `pc` is likely to reach; 0 if it returns first, or cannot be followed. The
 * next one by address may be in code that never runs. */
uint64_t vp_jvm_next_point(const struct vp_jvm_process *jvm, struct vp_runtime_sample *sample,
                           const struct vp_jvm_blob *nmethod, uint64_t pc);
/* How many bytes it has pushed under its frame, going by those that it is about to pop. */
uint64_t vp_jvm_pushed_bytes(struct vp_memory *memory, const struct vp_jvm_blob *nmethod, uint64_t pc);
