/* loader.h: reads a profile file into memory. */
#pragma once

#include "query/profile.h"

/* Reads to the end of the descriptor into a zeroed profile, which is to be freed either way. A cut or
 * damaged file is not a failure. */
bool vp_profile_read(struct vp_profile *profile, int fd, struct vp_err *err) VP_MUST_USE;
/* The same, piece by piece. */
struct vp_loader *vp_loader_new(struct vp_profile *profile);
bool vp_loader_feed(struct vp_loader *loader, const void *bytes, size_t count, struct vp_err *err)
    VP_MUST_USE;
bool vp_loader_read(struct vp_loader *loader, int fd, struct vp_err *err) VP_MUST_USE;
/* Makes the profile fit for use as far as it has been fed. More may be fed afterwards. */
void vp_loader_settle(struct vp_loader *loader);
void vp_loader_free(struct vp_loader *loader);
