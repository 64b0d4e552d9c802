/* browse.h: the terminal browser, with the other views that it shows as pages. */
#pragma once

#include "view/tui/tui.h"

/* Is there a terminal to draw on, and one to take keys from? */
bool vp_can_browse(void);
/* Completes the options, and runs it. */
bool vp_browse(struct vp_tui_options options, struct vp_err *err) VP_MUST_USE;
