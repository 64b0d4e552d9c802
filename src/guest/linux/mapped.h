/* mapped.h: the files that a guest's processes have mapped, read from the page cache or fetched from its
 * disks. A file is kept for as long as its inode says that it is unchanged. */
#pragma once

#include "guest/linux/task.h"
#include "guest/linux/vma.h"
#include "guest/options.h"
#include "process/file.h"

/* All zero but the first two is empty. */
struct vp_mapped_files {
    const struct vp_kernel *kernel;
    const struct vp_guest_options *options;
    struct vp_files cache;
    uint64_t bytes_read; /* from the files that are kept */

    /* Of the sample at hand: */
    const struct vp_guest_task *task;
    const struct vp_space *space;
    uint64_t time, number;
};

/* Call it for each sample, once the last one's frames are done with. `task` and `space` are NULL for a sample
 * that has waited, and has its files already. */
void vp_mapped_files_begin(struct vp_mapped_files *files, const struct vp_guest_task *task,
                           const struct vp_space *space, uint64_t time);
/* The file or vDSO of that mapping, with one user added; or NULL. It may correct the mapping's offset. */
struct vp_file *vp_mapped_file(struct vp_mapped_files *files, struct vp_vma *vma);
/* For a file that was kept from an earlier sample: takes in what has come of it since. */
void vp_mapped_file_update(struct vp_file *file);
/* Is it on its way from a disk? */
bool vp_mapped_file_is_awaited(const struct vp_file *file);
/* Where a walk's frames lack bytes that a disk should have given, says why it has not. */
void vp_mapped_files_explain(struct vp_frame *frames, size_t count, enum vp_stack_end *end);
/* A process keeps its files alive. Once it has gone, what this sample read of one may be anything. */
void vp_mapped_file_distrust(struct vp_file *file);
