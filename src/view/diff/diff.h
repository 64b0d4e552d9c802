/* diff.h: a difference of profiles as text or JSON. The caller checks the stream for errors. */
#pragma once

#include <stdio.h>

#include "query/diff.h"

/* `limit` is in rows for each machine; 0 is all. */
void vp_print_diff(FILE *out, const struct vp_diff *diff, uint64_t limit, bool colour);
void vp_print_diff_json(FILE *out, const struct vp_diff *diff);
