/* The headers of images and volumes, and QEMU's list of its images. */
#include <string.h>

#include "disk/headers.h"
#include "disk/lvm.h"
#include "source/qemu/block.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct vp_qcow2 header;
    if (vp_qcow2_parse(data, size, &header) && strlen(header.backing) > VP_MAX(size, 1u))
        abort();
    uint64_t number;
    if (size >= VP_SECTOR)
        vp_mbr_link(data);
    struct vp_lvm_group group;
    struct vp_bytes volume = vp_bytes_of_memory(data, size);
    vp_lvm_read_group(&volume, &group);
    VP_EACH (segment, &group.segments)
        if (segment->stripe_count > VP_MAX_STRIPES || (segment->stripe_count > 0 && segment->chunk == 0))
            abort();
    vp_vec_free(&group.segments);
    VP_FREED uint8_t *inode = memcpy(vp_alloc(size + !size, 1), data, size);
    vp_xfs_inode_adapt(inode, size, &number, &(struct vp_disk_stamp){0});

    VP_SCOPED(vp_disk_source_free) struct vp_disk_source source = {0};
    json_t *devices = json_loadb((const char *)data, size, 0, NULL);
    vp_qemu_name_images(devices, &source);
    json_decref(devices);
    if (source.named.count > VP_MAX_IMAGES)
        abort();
    return 0;
}
