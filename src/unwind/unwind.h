/* unwind.h: a pure stack unwinder. It does no I/O: it is given registers, copies of the stack made at the
 * same moment, and callbacks for the rules. It stops, and says why, rather than invent a frame. */
#pragma once

#include "unwind/trace.h"

/* The ABI must be known, and the pc and stack pointer set. */
void vp_unwind(const struct vp_unwind_input *input, struct vp_trace *trace);
