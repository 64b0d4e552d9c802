/* dispatch.h: leaves out an interpreter's own frames, in whose place its script's stand. */
#pragma once

#include "query/profile.h"

#define VP_NATIVE_HELP "show an interpreter's own frames beside its script's"

/* A profile's stacks as they were before anything was hidden. All zero: they are the profile's own. */
struct vp_native_stacks {
    struct vp_node *nodes;
    uint32_t *of_sample;
};

/* For a view that can switch between the two. It holds while the profile's samples keep their order. */
struct vp_native_stacks vp_native_stacks_save(const struct vp_profile *profile);
void vp_native_stacks_free(struct vp_native_stacks *stacks);

/* The frames stay in the profile's list. */
void vp_profile_hide_dispatch(struct vp_profile *profile);
