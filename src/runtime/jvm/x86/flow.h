/* flow.h: follows an nmethod's instructions from a place that is not one of its points. */
#pragma once

#include "runtime/jvm/frames.h"

/* These two are as vp_jvm_cpu has them. */
struct vp_jvm_instruction vp_jvm_instruction_at(struct vp_memory *memory, uint64_t address);
size_t vp_jvm_frame_set_at(const uint8_t *code, size_t size);
/* How many bytes an nmethod has pushed under its frame, going by those that it is about to pop. */
uint64_t vp_jvm_pushed_bytes(struct vp_memory *memory, const struct vp_jvm_blob *nmethod, uint64_t pc);
