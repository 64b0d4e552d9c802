/* returns.h: tells the place on a stack where an interpreter called the code that it compiled. */
#pragma once

#include "runtime/memory.h"
#include "unwind/arch.h"

/* The word in that slot, without its signature, if it returns to a call through a pointer in the `size` bytes
 * of code at `start`; else 0. */
uint64_t vp_return_to(const struct vp_arch *arch, struct vp_memory *memory, uint64_t slot, uint64_t start,
                      uint64_t size);
