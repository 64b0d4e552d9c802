/* annotate.h: the hottest of the selected functions, instruction by instruction. */
#pragma once

#include <stdio.h>

#include "query/listing.h"

struct vp_annotate_options {
    struct vp_listing_options listing;
    uint64_t limit; /* functions; 0: all */
    bool json, colour;
    /* Is told why a function cannot be shown. If it is NULL, that is printed with the rest. */
    int (*refuse)(const struct vp_err *why);
};

/* Returns how many functions were shown. The caller checks the stream for errors. */
size_t vp_annotate(FILE *out, const struct vp_selection *selection,
                   const struct vp_annotate_options *options);
