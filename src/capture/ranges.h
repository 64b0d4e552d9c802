/* ranges.h: lists of windows on copied memory. */
#pragma once

#include "base/memory.h"
#include "base/stack_window.h"

typedef VP_VEC(struct vp_stack_window) vp_windows;

/* Appends a window for each range in the bytes, which are laid out as a snapshot's are. */
void vp_list_ranges(vp_windows *windows, const uint8_t *bytes, size_t count);
/* Sets each one's `next`, once they have stopped moving. Gives the first, or NULL. */
const struct vp_stack_window *vp_link_windows(vp_windows *windows);
