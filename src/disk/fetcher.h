/* fetcher.h: the process that answers a reader's requests for files. It has our privileges, to open images
 * and the cache, and looks into no file system. */
#pragma once

#include "base/child.h"
#include "disk/images.h"

struct vp_fetcher_options {
    const struct vp_disk_source *source; /* NULL: no disk is to be read */
    bool only_named;                     /* see vp_disks_find */
    const char *root;                    /* a copy of the guest's files; or NULL */
};

/* The child's link is for the reader. It ends when that closes. */
bool vp_fetcher_start(struct vp_child *child, const struct vp_fetcher_options *options, struct vp_err *err)
    VP_MUST_USE;
