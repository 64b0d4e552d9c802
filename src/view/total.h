/* total.h: a machine's total in a difference, as both `diff --json` and the page have it. */
#pragma once

#include <stdio.h>

#include "query/diff.h"

void vp_print_total_json(FILE *out, const char *before, const struct vp_total *total);
