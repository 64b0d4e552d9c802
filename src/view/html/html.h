/* html.h: the flame graph page, one file that needs no network. The caller checks the stream for errors. */
#pragma once

#include <stdio.h>

#include "query/diff.h"

void vp_write_page(FILE *out, const struct vp_selection *selection);
/* `title` is a label. */
void vp_write_diff_page(FILE *out, const struct vp_diff *diff, const char *title,
                        const struct vp_profile *profiles[2]);
