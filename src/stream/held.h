/* held.h: a copy of a sample that outlives the call in which it came. */
#pragma once

#include "stream/sample.h"

/* One block with all that it points to, for the caller to free. Adds its size to *bytes. */
struct vp_sample *vp_sample_hold(const struct vp_sample *sample, size_t *bytes);
