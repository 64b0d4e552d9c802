/* mapped.h: the files that a guest's processes have mapped, read from the page cache. A file is kept for as
 * long as its inode says that it is unchanged. */
#pragma once

#include "guest/linux/task.h"
#include "guest/linux/vma.h"
#include "process/file.h"

/* All zero but the first two is empty. */
struct vp_mapped_files {
    const struct vp_kernel *kernel;
    struct vp_file_finder finder;
    struct vp_files cache;
    uint64_t bytes_read; /* from the files that are kept */

    /* Of the sample at hand: */
    const struct vp_guest_task *task;
    const struct vp_space *space;
    uint64_t time, number;
};

/* Call it for each sample, once the last one's files have been released. */
void vp_mapped_files_begin(struct vp_mapped_files *files, const struct vp_guest_task *task,
                           const struct vp_space *space, uint64_t time);
/* The file or vDSO of that mapping, with one user added; or NULL. It may correct the mapping's offset. */
struct vp_file *vp_mapped_file(struct vp_mapped_files *files, struct vp_vma *vma);
/* A process keeps its files alive. Once it has gone, what this sample read of one may be anything. */
void vp_mapped_file_distrust(struct vp_file *file);
