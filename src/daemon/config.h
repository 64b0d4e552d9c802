/* config.h: the values that only the daemon's options take. */
#pragma once

#include <stdbool.h>

/* "0.5" or "0.5%", as a share of one. */
bool vp_parse_percent(const char *text, double *out);
