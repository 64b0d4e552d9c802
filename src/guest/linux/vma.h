/* vma.h: finds what a process has mapped at an address, in the maple tree or, before Linux 6.1, the
 * red-black tree. The guest may be changing the tree, so the answer is checked against itself. */
#pragma once

#include "guest/linux/kernel.h"

enum { VP_VMA_READ = 1, VP_VMA_WRITE = 2, VP_VMA_EXECUTE = 4 };

struct vp_vma {
    uint64_t start, end, flags;
    uint64_t file, offset; /* the struct file, or 0, and where `start` lies in it */
    uint64_t address;      /* of the kernel's structure */
};

enum vp_vma_result { VP_VMA_FOUND, VP_VMA_NONE, VP_VMA_CORRUPT };

static inline bool vp_mappings_readable(const struct vp_kernel *kernel)
{
    return vp_has(kernel, VP_F_VMA_FILE);
}

/* With VP_VMA_NONE, out->end is where that gap ends, or 0 if it is the last. */
enum vp_vma_result vp_vma_find(const struct vp_kernel *kernel, uint64_t mm, uint64_t address,
                               struct vp_vma *out);
/* Replaces *vma by the first mapping after it; start with all zero. False at the end. */
bool vp_vma_next(const struct vp_kernel *kernel, uint64_t mm, struct vp_vma *vma);
