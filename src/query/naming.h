/* naming.h: names for frames that had none when they were recorded. */
#pragma once

#include "object/search.h"
#include "query/profile.h"

struct vp_late_name {
    const struct vp_image *image;
    uint64_t address, size;
    const char *symbol;
};

/* Applies the profile's own late names. Name N reaches frame F if names_before[F] <= N. */
void vp_profile_apply_late_names(struct vp_profile *profile, const struct vp_late_name *names, size_t count,
                                 const uint32_t *names_before);

/* Could another copy of the frame's file, found by its build id, give it a name? */
bool vp_frame_wants_file(const struct vp_frame *frame);
/* Looks for those files, and names what it can. */
void vp_profile_resolve(struct vp_profile *profile, const struct vp_search *search);
