/* starts.h: where functions and blocks start, in code that has no symbols. */
#pragma once

#include "unwind/arch.h"

/* Has a function with these effects so far made the frame that the ABI demands before a call? */
bool vp_may_call(const struct vp_arch *arch, const struct vp_effects *effects);
/* Lists the places up to `address` that look like a function's start, the nearest first. Returns how many. */
size_t vp_guess_starts(const struct vp_arch *arch, struct vp_code *code, uint64_t address, uint64_t *out,
                       size_t most);
/* May the instructions that run straight into this one have taken down a frame? */
bool vp_is_in_epilogue(const struct vp_arch *arch, struct vp_code *code, uint64_t pc);
