#include "host/named_ranges.h"

#include <string.h>

#include "base/text.h"

static void apply_users(struct vp_named_ranges *ranges, const struct vp_range *range, uint64_t time)
{
    struct vp_perfmap *map = &ranges->by_user;
    uint64_t key = vp_hash_bytes(range->name, strlen(range->name));
    uint32_t number = (uint32_t)vp_map_get(&ranges->newest_of_name, key);
    if (!range->removed) {
        size_t before = map->entries.count;
        vp_perfmap_put(map, (struct vp_perfmap_entry){range->start, range->end - range->start, range->name,
                                                      time, number});
        if (map->entries.count > before)
            vp_map_put(&ranges->newest_of_name, key, map->entries.count);
        return;
    }
    for (; number; number = map->entries.at[number - 1].tag) {
        const struct vp_perfmap_entry *entry = &map->entries.at[number - 1],
                                      *now = vp_perfmap_find(map, entry->start);
        /* One that has been replaced does not take its successor with it. */
        if (!now || now->size != entry->size || strcmp(now->name, range->name) == 0)
            vp_perfmap_put(map, (struct vp_perfmap_entry){entry->start, entry->size, .since = time});
    }
    vp_map_remove(&ranges->newest_of_name, key);
}

void vp_named_ranges_apply(struct vp_named_ranges *ranges, const struct vp_range *range, uint64_t time)
{
    if (!ranges->bpf.path) {
        ranges->bpf = vp_image_new("[bpf]", VP_IMAGE_KERNEL);
        ranges->ftrace = vp_image_new("[ftrace]", VP_IMAGE_KERNEL);
        ranges->kprobes = vp_image_new("[kprobes]", VP_IMAGE_KERNEL);
        ranges->in_kernel = vp_image_new(VP_MAPPINGS_IMAGE, VP_IMAGE_KERNEL);
        ranges->in_user = vp_image_new(VP_MAPPINGS_IMAGE, VP_IMAGE_GENERATED);
    }
    if (range->from_kernel)
        vp_perfmap_put(&ranges->by_kernel,
                       (struct vp_perfmap_entry){range->start, range->end - range->start,
                                                 range->removed ? NULL : range->name, time, 0});
    else
        apply_users(ranges, range, time);
}

bool vp_named_ranges_name(const struct vp_named_ranges *ranges, uint64_t address, uint64_t time,
                          bool in_kernel, struct vp_frame *frame)
{
    const struct vp_perfmap_entry *entry = vp_perfmap_find_at(&ranges->by_user, address, time);
    if (entry)
        frame->image = in_kernel ? &ranges->in_kernel : &ranges->in_user;
    else if (in_kernel && (entry = vp_perfmap_find_at(&ranges->by_kernel, address, time)))
        frame->image = vp_starts_with(entry->name, "ftrace_")   ? &ranges->ftrace
                       : vp_starts_with(entry->name, "kprobe_") ? &ranges->kprobes
                                                                : &ranges->bpf;
    else
        return false;
    frame->symbol = entry->name;
    frame->symbol_offset = (uint32_t)(address - entry->start);
    frame->symbol_size = (uint32_t)VP_MIN(entry->size, UINT32_MAX);
    frame->flags = in_kernel ? 0 : VP_FRAME_JIT;
    frame->unnamed = VP_NAMED;
    return true;
}

void vp_named_ranges_free(struct vp_named_ranges *ranges)
{
    vp_perfmap_free(&ranges->by_kernel);
    vp_perfmap_free(&ranges->by_user);
    vp_map_free(&ranges->newest_of_name);
}
