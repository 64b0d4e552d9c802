/* naming.h: what OProfile would call a frame's image, and a task's application. The results are labels. */
#pragma once

#include "compat/oprofile/spec.h"

/* Of a process's unnamed generated code. */
struct op_bounds {
    uint64_t low, high;
};

/* Set `samples` in a zeroed struct. */
struct op_naming {
    struct op_samples *samples;
    const char **images;       /* by frame, but for generated code */
    const char **applications; /* by task; NULL for a kernel thread */
    struct vp_map anonymous;   /* from a pid to an index + 1 */
    VP_VEC(struct op_bounds) bounds;
};

void op_naming_prepare(struct op_naming *naming);
const char *op_image_name(const struct op_naming *naming, const struct vp_context *context, uint32_t frame);
void op_naming_free(struct op_naming *naming);
