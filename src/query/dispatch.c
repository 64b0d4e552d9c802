#include "query/dispatch.h"

static bool is_hidden(const struct vp_profile *profile, uint32_t node)
{
    const struct vp_node *at = &profile->stacks.at[node];
    return node && (profile->frames.at[at->item].flags & VP_FRAME_DISPATCH);
}

struct vp_native_stacks vp_native_stacks_save(const struct vp_profile *profile)
{
    bool any = false;
    VP_EACH (frame, &profile->frames)
        any |= (frame->flags & VP_FRAME_DISPATCH) != 0;
    if (!any)
        return (struct vp_native_stacks){0};
    struct vp_native_stacks saved = {vp_alloc(profile->stacks.count, sizeof *saved.nodes),
                                     vp_alloc(profile->samples.count, sizeof *saved.of_sample)};
    memcpy(saved.nodes, profile->stacks.at, profile->stacks.count * sizeof *saved.nodes);
    for (size_t i = 0; i < profile->samples.count; i++)
        saved.of_sample[i] = profile->samples.at[i].stack;
    return saved;
}

void vp_native_stacks_free(struct vp_native_stacks *stacks)
{
    free(stacks->nodes);
    free(stacks->of_sample);
}

/* The nodes keep their numbers, so a profile that is still being read can grow. */
void vp_profile_hide_dispatch(struct vp_profile *profile)
{
    struct vp_node *nodes = profile->stacks.at;
    for (size_t i = 1; i < profile->stacks.count; i++)
        if (is_hidden(profile, nodes[i].parent))
            nodes[i].parent = nodes[nodes[i].parent].parent;
    for (size_t i = 0; i < profile->samples.count; i++) {
        uint32_t *stack = &profile->samples.at[i].stack;
        if (is_hidden(profile, *stack) && nodes[*stack].parent)
            *stack = nodes[*stack].parent;
    }
}
