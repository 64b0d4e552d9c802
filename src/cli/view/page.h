/* page.h: the flame graph page of one opened input, or of the difference between two. */
#pragma once

#include "cli/view/input.h"
#include "view/html/html.h"

/* `old` may be NULL. `page` gives the title, and for a served page the form. The inputs should have been
 * opened with `saves_native`. */
void vp_write_page_of(FILE *out, const struct vp_input *old, const struct vp_input *new, struct vp_page page);
