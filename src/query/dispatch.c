#include "query/dispatch.h"

static bool is_hidden(const struct vp_profile *profile, uint32_t node)
{
    const struct vp_node *at = &profile->stacks.at[node];
    return node && (profile->frames.at[at->item].flags & VP_FRAME_DISPATCH);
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
