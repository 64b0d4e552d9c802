/* frame_types.h: what made a frame's code, in the words of OpenTelemetry's profile.frame.type. A profile does
 * not store that, so it is told from names. */
#pragma once

#include "query/profile.h"

struct vp_frame_types {
    const struct vp_profile *profile;
    bool *is_go; /* by image */
};

struct vp_frame_types vp_frame_types_of(const struct vp_profile *profile);
/* Of that stack's leaf. */
const char *vp_frame_type(const struct vp_frame_types *types, uint32_t stack);
void vp_frame_types_free(struct vp_frame_types *types);
