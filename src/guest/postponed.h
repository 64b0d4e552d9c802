/* postponed.h: the user's part of a sample, while a file that it needs is on its way from a disk. */
#pragma once

#include "stream/sample.h"

/* The first member of its maker's own struct. In the sample, one last frame stands in for it. */
struct vp_postponed {
    /* Appends the frames, which are valid until the next sample. While a file is still on its way it appends
     * none and is false, unless it is to do `without`. */
    bool (*walk)(struct vp_postponed *self, bool without, vp_frames *frames, enum vp_stack_end *end);
    void (*free)(struct vp_postponed *self);
    size_t bytes;
};
