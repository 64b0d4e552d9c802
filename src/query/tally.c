#include "query/tally.h"

static uint32_t *merge_stacks(struct vp_tally *tally, const struct vp_profile *profile,
                              const uint32_t *class_of_frame)
{
    uint32_t *path_of_stack = vp_alloc(profile->stacks.count, sizeof *path_of_stack);
    VP_SCOPED(vp_map_free) struct vp_map known = {0};
    vp_vec_push(&tally->paths, (struct vp_node){0});
    for (size_t i = 1; i < profile->stacks.count; i++) {
        struct vp_node stack = profile->stacks.at[i];
        struct vp_node path = {path_of_stack[stack.parent], class_of_frame[stack.item]};
        uint64_t key = (uint64_t)path.parent << 32 | path.item;
        path_of_stack[i] = (uint32_t)vp_map_get(&known, key);
        if (!path_of_stack[i]) {
            path_of_stack[i] = (uint32_t)tally->paths.count;
            vp_map_put(&known, key, path_of_stack[i]);
            vp_vec_push(&tally->paths, path);
        }
    }
    return path_of_stack;
}

static int compare_entries(const void *left, const void *right)
{
    const struct vp_tally_entry *a = left, *b = right;
    return a->group != b->group ? VP_COMPARE(a->group, b->group) : VP_COMPARE(a->path, b->path);
}

struct vp_tally vp_tally(const struct vp_selection *selection, const uint32_t *group_of_context,
                         const uint32_t *class_of_frame)
{
    struct vp_tally tally = {0};
    VP_FREED uint32_t *path_of_stack = merge_stacks(&tally, selection->profile, class_of_frame);
    VP_SCOPED(vp_map_free) struct vp_map counts = {0};
    VP_EACH (sample, &selection->profile->samples) {
        if (!vp_selected(selection, sample))
            continue;
        uint64_t key = (uint64_t)group_of_context[sample->context] << 32 | path_of_stack[sample->stack];
        struct vp_map_slot *slot = counts.capacity ? vp_map_slot_for(&counts, key) : NULL;
        uint64_t count = vp_sample_count(selection->profile, sample);
        if (slot && slot->value)
            slot->value = VP_MIN(slot->value + count, (uint64_t)INT64_MAX);
        else
            vp_map_put(&counts, key, count);
    }
    size_t position = 0;
    for (const struct vp_map_slot *slot; (slot = vp_map_next(&counts, &position));)
        vp_vec_push(&tally.entries,
                    (struct vp_tally_entry){(uint32_t)(slot->key >> 32), (uint32_t)slot->key, slot->value});
    vp_vec_sort(&tally.entries, compare_entries);
    return tally;
}

void vp_tally_free(struct vp_tally *tally)
{
    vp_vec_free(&tally->paths);
    vp_vec_free(&tally->entries);
}
