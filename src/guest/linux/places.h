/* places.h: where a guest's files are stored: on which file system and, in a container, in which layer. */
#pragma once

#include "disk/request.h"
#include "guest/linux/files.h"

enum vp_storage {
    VP_STORED_SOMEWHERE, /* the kernel does not say */
    VP_STORED_IN_MEMORY,
    VP_STORED_ON_DISK,   /* in a file system that can be read */
    VP_STORED_ELSEWHERE, /* in any other */
};

/* Fills in the place, but for its path. */
enum vp_storage vp_inode_storage(const struct vp_kernel *kernel, uint64_t inode, struct vp_disk_place *out);
/* What the guest calls the inode's kind of file system. */
const char *vp_inode_file_system(const struct vp_kernel *kernel, uint64_t inode, char out[static 32]);

/* As vp_path_follow, but on overlayfs it leads into the uppermost layer that has the path. */
struct vp_path_place vp_path_find(const struct vp_kernel *kernel, struct vp_path_place root,
                                  const char *path);
/* The path that the inode has outside any container; NULL if there is none. It points into `path`. */
const char *vp_outer_path(const struct vp_kernel *kernel, uint64_t task, uint64_t inode,
                          struct vp_path *path);

/* A folder on a disk that stands for the start of some paths. */
struct vp_anchor {
    uint8_t uuid[VP_UUID_BYTES];
    uint64_t inode;
    char *prefix; /* "" for the root; it ends before a slash */
};
typedef VP_VEC(struct vp_anchor) vp_anchors;

/* Adds those that the files in `folder` may be under: for the task, and outside its container. */
void vp_anchors_add(vp_anchors *anchors, const struct vp_kernel *kernel, uint64_t task, const char *folder);
/* False if the path is not under the anchor. */
bool vp_anchor_place(const struct vp_anchor *anchor, const char *path, struct vp_disk_place *out);
void vp_anchors_free(vp_anchors *anchors);
