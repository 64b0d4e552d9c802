/* demangle.h: names as people write them in their language, without parameters and without what compilers add
 * to make them unique. */
#pragma once

/* For the caller to free; NULL if the name is not mangled, in any way that it shows by itself. */
char *vp_demangle(const char *symbol);
