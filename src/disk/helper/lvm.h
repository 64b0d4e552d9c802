/* lvm.h: the linear logical volumes on some physical volumes. */
#pragma once

#include "base/bytes.h"

struct vp_physical_volume {
    struct vp_bytes bytes;
    char uuid[40]; /* with its dashes */
    const char *disk;
};

/* `volume` is NULL for one that cannot be read, or for a whole group. */
typedef void vp_volume_visitor(void *context, const char *disk, const struct vp_bytes *volume);

void vp_lvm_visit(const struct vp_physical_volume *all, size_t count, vp_volume_visitor *visit,
                  void *context);
