/* images.h: which of this machine's files are a guest's disks. An image is hostile input: the name of its
 * backing file only picks among the files that the VMM holds or that were named, and is never opened. */
#pragma once

#include "base/memory.h"

enum { VP_MAX_IMAGES = 256, VP_MAX_DISKS = 32, VP_MAX_CHAIN = 64 };

/* What a VMM, or the user, says of one image. */
struct vp_named_image {
    char *path;
    char *backing; /* the path of another that is named; or NULL */
    bool is_raw;   /* whatever its first bytes look like */
};

/* All zero is a guest with no disks. */
struct vp_disk_source {
    uint32_t pid; /* of the VMM, whose open files count too; or 0 */
    VP_VEC(struct vp_named_image) named;
};

/* Copies the strings. */
void vp_disk_source_add(struct vp_disk_source *source, const char *path, const char *backing, bool is_raw);
void vp_disk_source_free(struct vp_disk_source *source);

struct vp_disk_image {
    char *path;
    int fd; /* read-only, and our own opening: it shares no lock with the VMM */
    bool is_qcow2, is_device;
    bool is_direct; /* it has O_DIRECT */
};

struct vp_disk {
    const struct vp_disk_image *chain[VP_MAX_CHAIN]; /* each is backed by the next */
    size_t length;
};

struct vp_disks {
    VP_VEC(struct vp_disk) all;
    VP_VEC(struct vp_candidate) candidates;
    struct vp_err trouble; /* VP_E_NONE, or why some image is left out */
};

/* `process` is the VMM's folder in /proc, or -1. With `only_named`, its other files serve only as backing. */
void vp_disks_find(const struct vp_disk_source *source, int process, bool only_named, struct vp_disks *out);
void vp_disks_close(struct vp_disks *disks);
/* For a path that the user gave: is it a file or block device that can be read? */
bool vp_disk_image_check(const char *path, struct vp_err *err) VP_MUST_USE;
