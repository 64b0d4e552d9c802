/* lvm.h: what a physical volume's metadata says of its group's logical volumes. libvslvm would do that, but
 * fails on a volume that has been extended, and reads every segment from the first disk. */
#pragma once

#include "base/bytes.h"
#include "base/memory.h"

enum { VP_LVM_ID = 40, VP_MAX_STRIPES = 16 };

/* In bytes. Its chunks go to the stripes in turn. */
struct vp_lvm_segment {
    size_t volume; /* its number; a volume's segments come together, and in order */
    uint64_t start, size, chunk;
    size_t stripe_count; /* 0: it is thin, mirrored, cached or malformed */
    struct {
        char id[VP_LVM_ID]; /* of the physical volume */
        uint64_t at;
    } stripes[VP_MAX_STRIPES];
};

struct vp_lvm_group {
    char id[VP_LVM_ID];
    VP_VEC(struct vp_lvm_segment) segments;
};

/* False if it has no metadata that can be read. Free the segments either way. */
bool vp_lvm_read_group(const struct vp_bytes *physical_volume, struct vp_lvm_group *out);
