/* remedy.h: fits advice to the user. Remedies are written for an ordinary user, and say "run as root" or
 * "record as root" where that helps. Every error, finding and note of a recording passes through here. */
#pragma once

#include <stddef.h>

/* Rewrites a remedy in place, so that it holds for somebody who is root already. */
void vp_remedy_for_root(char *remedy, size_t size);
/* Does that if we are root. */
void vp_fit_remedy(char *remedy, size_t size);
