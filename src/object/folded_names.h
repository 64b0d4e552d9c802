/* folded_names.h: the name of code that several functions share, since a linker or a compiler found them to
 * be the same: "NAME [one of COUNT, with OTHER]". */
#pragma once

#include "object/symbols.h"

/* For the caller to free. NULL if the symbol's other names, if any, are mere aliases of one function. */
char *vp_folded_name(const struct vp_symbols *symbols, const struct vp_symbol *symbol, unsigned languages);

struct vp_folded_name {
    size_t length;     /* of the first name */
    const char *other; /* NULL if it is an ordinary name */
    size_t other_length;
};
struct vp_folded_name vp_folded_name_split(const char *name);
