/* frames.h: the walk from a frame to its root. */
#pragma once

#include "unwind/trace.h"

/* `start` may differ from the input's registers. */
void vp_unwind_from(const struct vp_unwind_input *input, const struct vp_registers *start,
                    struct vp_trace *trace);
