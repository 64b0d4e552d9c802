/* files.h: a guest's files, as far as its kernel holds them in memory. */
#pragma once

#include "guest/linux/task.h"

/* If any of this changes, so may have the content. It has no padding. */
struct vp_file_identity {
    uint64_t inode, cache, number, generation, size, seconds, nanoseconds, changed;
};

/* `cache` is the file's struct address_space. */
struct vp_file_identity vp_file_identify(const struct vp_kernel *kernel, uint64_t cache);
/* Are they one file, whatever it holds? */
bool vp_is_same_inode(const struct vp_file_identity *a, const struct vp_file_identity *b);
/* False if any of the pages is not cached, or is still being read from its disk. */
bool vp_file_read_cached(const struct vp_kernel *kernel, uint64_t cache, uint64_t offset, void *out,
                         size_t count);
/* Has the guest yet to write that page to its disk? */
bool vp_file_page_is_dirty(const struct vp_kernel *kernel, uint64_t cache, uint64_t offset);

/* The path of an open file from the root of its mount namespace; where that cannot be followed, its tail
 * after "...". It points into `path`. */
const char *vp_file_path(const struct vp_kernel *kernel, uint64_t file, struct vp_path *path);

/* The last part of that path. */
bool vp_file_name(const struct vp_kernel *kernel, uint64_t file, char out[static 256]);

struct vp_path_place {
    uint64_t mount, dentry; /* a struct mount, not its public part */
};

/* As vp_file_path. */
const char *vp_place_path(const struct vp_kernel *kernel, struct vp_path_place place, struct vp_path *path);
struct vp_path_place vp_root_of(const struct vp_kernel *kernel, uint64_t task);
/* Follows mounts but no symlink. The dentry is 0 if the path is not in the guest's cache of names. */
struct vp_path_place vp_path_follow(const struct vp_kernel *kernel, struct vp_path_place from,
                                    const char *path);
/* The page cache of the file that the dentry stands for, if it still has that name; otherwise 0. */
uint64_t vp_dentry_cache(const struct vp_kernel *kernel, uint64_t dentry, const char *name);
