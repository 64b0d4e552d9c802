#include "disk/helper/volumes.h"

#include <string.h>

#include "disk/helper/device.h"

struct physical_volumes {
    const struct vp_physical_volume *own, *all; /* `own` gave the metadata */
    size_t count;
};

/* Disks that were cloned from one image have the same ids, so the own volume comes first. */
static const struct vp_physical_volume *find(const struct physical_volumes *volumes, const char *id)
{
    if (strcmp(volumes->own->id, id) == 0)
        return volumes->own;
    for (size_t i = 0; i < volumes->count; i++)
        if (strcmp(volumes->all[i].id, id) == 0)
            return &volumes->all[i];
    return NULL;
}

struct stripes {
    struct vp_lvm_segment segment;
    struct vp_bytes on[VP_MAX_STRIPES];
};

static bool read_stripes(void *context, uint64_t offset, void *out, size_t count)
{
    const struct stripes *stripes = context;
    const struct vp_lvm_segment *segment = &stripes->segment;
    for (size_t done = 0, part; done < count; done += part) {
        uint64_t chunk = (offset + done) / segment->chunk, within = (offset + done) % segment->chunk;
        size_t stripe = chunk % segment->stripe_count;
        uint64_t at = segment->stripes[stripe].at + chunk / segment->stripe_count * segment->chunk + within;
        part = (size_t)VP_MIN(count - done, segment->chunk - within);
        if (!vp_bytes_read(&stripes->on[stripe], at, (uint8_t *)out + done, part))
            return false;
    }
    return true;
}

static bool open_segment(const struct physical_volumes *volumes, const struct vp_lvm_segment *segment,
                         struct vp_extent *out)
{
    struct stripes stripes = {.segment = *segment};
    for (size_t i = 0; i < segment->stripe_count; i++) {
        const struct vp_physical_volume *on = find(volumes, segment->stripes[i].id);
        if (!on)
            return false;
        stripes.on[i] = on->bytes;
    }
    void *kept = memcpy(vp_new(struct stripes), &stripes, sizeof stripes);
    *out = (struct vp_extent){segment->start, segment->size, {read_stripes, kept, segment->size}, 0};
    return segment->stripe_count > 0;
}

static void visit_group(const struct physical_volumes *volumes, const struct vp_lvm_group *group,
                        vp_volume_visitor *visit, void *context)
{
    const struct vp_lvm_segment *segments = group->segments.at;
    for (size_t first = 0, next; first < group->segments.count; first = next) {
        VP_FREED VP_VEC(struct vp_extent) extents = {0};
        bool whole = true;
        uint64_t end = 0;
        for (next = first; next < group->segments.count && segments[next].volume == segments[first].volume;
             next++) {
            struct vp_extent extent = {0};
            whole = whole && segments[next].start == end && open_segment(volumes, &segments[next], &extent);
            end += extent.size;
            vp_vec_push(&extents, extent);
        }
        struct vp_bytes bytes = whole ? vp_bytes_of_extents(extents.at, extents.count) : (struct vp_bytes){0};
        visit(context, volumes->own->disk, whole ? &bytes : NULL);
    }
}

void vp_visit_logical_volumes(const struct vp_physical_volume *all, size_t count, vp_volume_visitor *visit,
                              void *context)
{
    VP_FREED char(*group_ids)[VP_LVM_ID] = vp_alloc(count + 1, sizeof *group_ids);
    for (size_t i = 0; i < count; i++) {
        struct vp_lvm_group group;
        bool readable = vp_lvm_read_group(&all[i].bytes, &group), is_new = true;
        memcpy(group_ids[i], group.id, VP_LVM_ID);
        /* Each volume of a group has the same metadata. */
        for (size_t before = 0; before < i; before++)
            is_new &= strcmp(group_ids[before], group.id) != 0 || strcmp(all[before].id, all[i].id) == 0;
        if (!readable)
            visit(context, all[i].disk, NULL);
        else if (is_new)
            visit_group(&(struct physical_volumes){&all[i], all, count}, &group, visit, context);
        vp_vec_free(&group.segments);
    }
}
