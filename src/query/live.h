/* live.h: the last few seconds of a profile that is still being written, in bounded memory. */
#pragma once

#include "query/profile.h"

struct vp_live;

/* Unless `native`, interpreters' own frames are left out. */
struct vp_live *vp_live_new(uint64_t window, bool native);
/* Takes the next bytes, cut anywhere. */
bool vp_live_feed(struct vp_live *live, const void *bytes, size_t count, struct vp_err *err) VP_MUST_USE;
/* The time up to which the recording has run, since its start. */
uint64_t vp_live_elapsed(const struct vp_live *live);
/* It is valid until the next feed, and counts as finished. */
const struct vp_profile *vp_live_profile(struct vp_live *live);
void vp_live_free(struct vp_live *live);
