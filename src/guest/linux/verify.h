/* verify.h: is a copy from a disk, or from the cache, the file that the guest has in memory? A disk lags
 * behind, and may give another file's bytes or none. */
#pragma once

#include "disk/request.h"
#include "guest/linux/files.h"
#include "object/elf.h"

/* What memory says of a file, and what is asked of the disk to match it. */
struct vp_disk_stamp vp_stamp_of(const struct vp_file_identity *file);

enum vp_likeness {
    VP_UNLIKE,
    VP_UNTOLD, /* none of its pages was to be had */
    VP_ALIKE,
    VP_ALIKE_BUT_DIRTY, /* it differs in pages that the guest has yet to write */
};

/* Compares pages from all over the file. */
enum vp_likeness vp_compare_with_memory(const struct vp_kernel *kernel, const struct vp_file_identity *file,
                                        int copy);
/* No table of names or rules has a page of zeros, but a disk gives those for what it lacks. */
bool vp_elf_is_filled(const struct vp_elf *elf);
