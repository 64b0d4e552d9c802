/* block.h: the images that QEMU says its guest has. */
#pragma once

#include <jansson.h>

#include "disk/images.h"

/* `devices` is the answer to query-block, or NULL. */
void vp_qemu_name_images(const json_t *devices, struct vp_disk_source *out);
