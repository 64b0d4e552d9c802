/* headers.h: the few fields of images and volumes that the libraries do not give. */
#pragma once

#include "disk/request.h"

enum {
    VP_QCOW2_HEAD = 64 << 10, /* of the image, in which the name of a backing file is looked for */
    VP_SECTOR = 512,
};

struct vp_qcow2 {
    uint64_t size; /* as the guest sees it */
    bool is_encrypted;
    char backing[1024]; /* "" if it names none */
};

/* False if the image is not qcow2. */
bool vp_qcow2_parse(const uint8_t *head, size_t length, struct vp_qcow2 *out);

/* In an MBR or the table of a logical partition: the start of the extended entry, in sectors; or 0. */
uint32_t vp_mbr_link(const uint8_t table[static VP_SECTOR]);

/* libfsxfs gives no generation, and knows neither the times nor the counts of extents that mkfs.xfs now
 * makes. If the bytes are an inode of version 3, this sets its number and all of the stamp but the size, and
 * moves the counts to their old places. */
void vp_xfs_inode_adapt(uint8_t *bytes, size_t length, uint64_t *number, struct vp_disk_stamp *stamp);
