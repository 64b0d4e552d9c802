/* libvslvm parses the metadata. Its own reading takes every segment from the first physical volume, so the
 * segments are put together here. */
#include "disk/helper/lvm.h"

#define HAVE_LIBBFIO /* or its header hides the calls that take a handle */
#include <libvslvm.h>
#include <string.h>

#include "base/memory.h"
#include "disk/headers.h"
#include "disk/helper/bfio.h"
#include "disk/helper/device.h"

enum { MAX_VOLUMES = 256, MAX_SEGMENTS = 1 << 14, LABEL_SECTORS = 4 };

struct group {
    libvslvm_volume_group_t *library;
    const struct vp_physical_volume *own, *all;
    size_t count;
};

static bool find_extents(const struct vp_bytes *volume, uint64_t *out)
{
    uint8_t label[VP_SECTOR];
    for (uint64_t i = 0; i < LABEL_SECTORS && vp_bytes_read(volume, i * VP_SECTOR, label, VP_SECTOR); i++)
        if (vp_lvm_label_parse(label, out))
            return true;
    return false;
}

/* Disks that were cloned from one image have the same ids, so the volume that gave the metadata comes first.
 */
static const struct vp_physical_volume *physical_volume(const struct group *group, const char *name)
{
    libvslvm_physical_volume_t *volume = NULL;
    char uuid[sizeof group->own->uuid];
    if (libvslvm_volume_group_get_physical_volume_by_name(group->library, name, strlen(name), &volume,
                                                          NULL) != 1 ||
        libvslvm_physical_volume_get_identifier(volume, uuid, sizeof uuid, NULL) != 1)
        return NULL;
    if (strcmp(group->own->uuid, uuid) == 0)
        return group->own;
    for (size_t i = 0; i < group->count; i++)
        if (strcmp(group->all[i].uuid, uuid) == 0)
            return &group->all[i];
    return NULL;
}

/* Gives the physical volume that the segment is on. */
static const struct vp_physical_volume *place_segment(const struct group *group, libvslvm_segment_t *segment,
                                                      struct vp_extent *out)
{
    libvslvm_stripe_t *stripe = NULL;
    char name[64];
    off64_t start, at;
    uint64_t extents;
    int stripes;
    const struct vp_physical_volume *on;
    if (libvslvm_segment_get_offset(segment, &start, NULL) != 1 ||
        libvslvm_segment_get_size(segment, &out->size, NULL) != 1 ||
        libvslvm_segment_get_number_of_stripes(segment, &stripes, NULL) != 1 || stripes != 1 ||
        libvslvm_segment_get_stripe(segment, 0, &stripe, NULL) != 1 ||
        libvslvm_stripe_get_physical_volume_name(stripe, name, sizeof name, NULL) != 1 ||
        libvslvm_stripe_get_data_area_offset(stripe, &at, NULL) != 1 ||
        !(on = physical_volume(group, name)) || !find_extents(&on->bytes, &extents) || out->size == 0 ||
        out->size > on->bytes.size)
        return NULL;
    *out = (struct vp_extent){(uint64_t)start, out->size, on->bytes, extents + (uint64_t)at};
    return on;
}

/* Each physical volume has the metadata of its whole group, and visits the volumes that start on it. */
static void visit_volume(const struct group *group, int index, vp_volume_visitor *visit, void *context)
{
    libvslvm_logical_volume_t *volume = NULL;
    VP_FREED VP_VEC(struct vp_extent) extents = {0};
    int count = 0;
    uint64_t end = 0;
    bool whole = libvslvm_volume_group_get_logical_volume(group->library, index, &volume, NULL) == 1 &&
                 libvslvm_logical_volume_get_number_of_segments(volume, &count, NULL) == 1 && count > 0 &&
                 count <= MAX_SEGMENTS;
    for (int i = 0; whole && i < count; i++) {
        libvslvm_segment_t *segment = NULL;
        struct vp_extent extent = {0};
        const struct vp_physical_volume *on =
            libvslvm_logical_volume_get_segment(volume, i, &segment, NULL) == 1
                ? place_segment(group, segment, &extent)
                : NULL;
        if (i == 0 && on && on != group->own)
            return;
        whole = on && extent.start == end && !__builtin_add_overflow(end, extent.size, &end);
        vp_vec_push(&extents, extent);
    }
    struct vp_bytes bytes = whole ? vp_bytes_of_extents(extents.at, extents.count) : (struct vp_bytes){0};
    visit(context, group->own->disk, whole ? &bytes : NULL);
}

void vp_lvm_visit(const struct vp_physical_volume *all, size_t count, vp_volume_visitor *visit, void *context)
{
    for (size_t i = 0; i < count; i++) {
        struct group group = {NULL, &all[i], all, count};
        libvslvm_handle_t *handle = NULL;
        int volumes = 0;
        if (libvslvm_handle_initialize(&handle, NULL) != 1 ||
            libvslvm_handle_open_file_io_handle(handle, vp_bfio_of(all[i].bytes), LIBVSLVM_OPEN_READ, NULL) !=
                1 ||
            libvslvm_handle_get_volume_group(handle, &group.library, NULL) != 1 ||
            libvslvm_volume_group_get_number_of_logical_volumes(group.library, &volumes, NULL) != 1)
            visit(context, all[i].disk, NULL);
        for (int index = 0; index < VP_MIN(volumes, MAX_VOLUMES); index++)
            visit_volume(&group, index, visit, context);
    }
}
