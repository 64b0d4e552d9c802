/* tree.h: fts, but a lack of memory does not pass for the end of the files. */
#pragma once

#include <errno.h>
#include <fts.h>

#include "base/memory.h"

/* For fts_close. The roots end with NULL. */
static inline FTS *vp_tree_open(char *const *roots, int flags,
                                int (*compare)(const FTSENT **, const FTSENT **))
{
    vp_catch_unchecked_allocations();
    FTS *tree = fts_open(roots, flags | FTS_PHYSICAL | FTS_NOCHDIR, compare);
    vp_end_if_out_of_memory();
    return tree;
}

/* `tree` may be NULL. */
static inline const FTSENT *vp_tree_next(FTS *tree)
{
    vp_catch_unchecked_allocations();
    const FTSENT *entry = tree ? fts_read(tree) : NULL;
    vp_end_if_out_of_memory();
    if (entry && entry->fts_errno == ENOMEM)
        vp_out_of_memory();
    return entry;
}
