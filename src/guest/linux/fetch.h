/* fetch.h: asks for the files that describe a kernel, from the guest's own disks and from debuginfod, one
 * after another until one matches the running kernel. */
#pragma once

#include "guest/linux/given.h"
#include "guest/linux/kernel.h"
#include "guest/wishes.h"

enum vp_kernel_file {
    VP_SYSTEM_MAP, /* small, and has the addresses of variables */
    VP_DEBUG_FILE, /* has layouts too, but takes long to copy and to read */
};

/* Fill in `wishes`, which may be NULL, `kernel` and its own `symbols`, and leave the rest zero. */
struct vp_kernel_fetch {
    struct vp_wish wish;
    struct vp_wishes *wishes;
    const struct vp_kernel *kernel;
    const struct vp_ksyms *symbols;

    unsigned wanted; /* a bit for each kind of file */
    unsigned asked;  /* a bit for each place */
    unsigned place;  /* of the last wish */
    bool waiting;
    /* A file that matches, unless its kind is VP_GIVEN_NOTHING. Only its symbols and layout may be used. */
    struct vp_given found;
    uint64_t slide;
};

/* No place is asked twice, so this may be called again and again. */
void vp_kernel_fetch_want(struct vp_kernel_fetch *fetch, enum vp_kernel_file kind);
/* Frees `found`, once it has been used. */
void vp_kernel_fetch_drop(struct vp_kernel_fetch *fetch);
void vp_kernel_fetch_end(struct vp_kernel_fetch *fetch);
