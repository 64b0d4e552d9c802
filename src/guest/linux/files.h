/* files.h: a guest's files, as far as its kernel holds them in memory. */
#pragma once

#include "guest/linux/task.h"

/* If any of this changes, so may have the content. It has no padding. */
struct vp_file_identity {
    uint64_t inode, cache, number, generation, size, seconds, nanoseconds, changed;
};

/* `cache` is the file's struct address_space. */
struct vp_file_identity vp_file_identify(const struct vp_kernel *kernel, uint64_t cache);
/* False if any of the pages is not cached, or is still being read from its disk. */
bool vp_file_read(const struct vp_kernel *kernel, uint64_t cache, uint64_t offset, void *out, size_t count);

/* The path of an open file from the root of its mount namespace; where that cannot be followed, its tail
 * after "...". It points into `path`. */
const char *vp_file_path(const struct vp_kernel *kernel, uint64_t file, struct vp_path *path);

/* The dentry of `name` in the task's /tmp; 0 if it is not in the guest's cache of names. */
uint64_t vp_file_in_tmp(const struct vp_kernel *kernel, uint64_t task, const char *name);
/* The page cache of the file that the dentry stands for, if it still has that name; otherwise 0. */
uint64_t vp_dentry_cache(const struct vp_kernel *kernel, uint64_t dentry, const char *name);
