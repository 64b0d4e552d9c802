/* device.h: a disk, or a part of one, as bytes. What is opened here lasts as long as the process. */
#pragma once

#include "base/bytes.h"
#include "base/error.h"

/* Before the sandbox: takes a raw image, or a socket to qemu-nbd. It reads nothing from either. */
struct vp_device *vp_device_new(int fd);
bool vp_device_open(struct vp_device *device, struct vp_bytes *out) VP_MUST_USE;

/* A piece of a volume that lies elsewhere. */
struct vp_extent {
    uint64_t start, size;
    struct vp_bytes on;
    uint64_t at;
};

/* Copies the extents, which must follow each other from 0. */
struct vp_bytes vp_bytes_of_extents(const struct vp_extent *extents, size_t count);
