/* json.h: strings for the JSON that is written piece by piece, as no tree of it would fit in memory. */
#pragma once

#include <stdio.h>

/* Prints `before`, then a label in quotes. It is safe inside an HTML script element too. */
void vp_json_text(FILE *out, const char *before, const char *label);
/* A number of samples, with a fraction only where it has one. */
void vp_json_worth(FILE *out, const char *before, double worth);
