/* draw.h: paints a screen. */
#pragma once

#include "view/tui/screen.h"

struct vp_chrome {
    const char *heading, *state; /* the top line's left and right */
    const char *path;            /* how the user got here */
    const char *warning;         /* "" if all is well */
    bool typing, by_total, live;
};

/* Scrolls so that the cursor shows, and returns how many rows fit. */
size_t vp_draw(struct vp_screen *screen, const struct vp_profile *profile, const struct vp_chrome *chrome);
