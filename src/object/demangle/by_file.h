/* by_file.h: the names of these languages could as well be C's, so a file's other symbols have to tell. They
 * are decoded while recording, when those are at hand. */
#pragma once

enum vp_language { VP_LANGUAGE_ADA = 1, VP_LANGUAGE_HASKELL = 2, VP_LANGUAGE_GCCGO = 4 };

/* The language that only a file with its code would have this symbol for; or 0. */
unsigned vp_language_shown_by(const char *symbol);
/* As vp_demangle, in a file of those languages. */
char *vp_demangle_as(const char *symbol, unsigned languages);
