/* export.h: has qemu-nbd serve one chain of images to one socket. It runs under virtprof-confine.so. */
#pragma once

#include "base/child.h"
#include "disk/images.h"

/* qemu-nbd is given this and a descriptor's number as an image's path. Only the plug-in can open that. */
#define VP_CONFINED_IMAGE "/virtprof-image/"

/* Gives the client's socket, or -1. What qemu-nbd has to say goes to `log`. */
int vp_export_start(struct vp_child *child, const struct vp_disk *disk, int log, struct vp_err *err);
