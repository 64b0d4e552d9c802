/* volumes.h: puts LVM's linear and striped logical volumes together from their physical ones. */
#pragma once

#include "disk/lvm.h"

struct vp_physical_volume {
    struct vp_bytes bytes;
    char id[VP_LVM_ID];
    const char *disk;
};

/* `volume` is NULL for one that cannot be read, or for a whole group. */
typedef void vp_volume_visitor(void *context, const char *disk, const struct vp_bytes *volume);

void vp_visit_logical_volumes(const struct vp_physical_volume *all, size_t count, vp_volume_visitor *visit,
                              void *context);
