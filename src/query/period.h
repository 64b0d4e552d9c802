/* period.h: a stretch of time of day, as --since and --until give it. */
#pragma once

#include "query/profile.h"

/* Nanoseconds since 1970: `since` is in it, and `until` is not. */
struct vp_period {
    uint64_t since, until;
};

#define VP_ALL_TIME ((struct vp_period){0, UINT64_MAX})

static inline bool vp_period_is_all(struct vp_period period)
{
    return period.since == 0 && period.until == UINT64_MAX;
}

/* Each end is NULL or "" for none; "now"; a time ago ("10m"); the latest such time of day ("02:00"); an ISO
 * 8601 date, with or without a time and a zone; or "@" and seconds since 1970. */
bool vp_period_parse(const char *since, const char *until, uint64_t now, struct vp_period *out,
                     struct vp_err *err) VP_MUST_USE;
/* In the local zone, and in a form that can be parsed again. */
const char *vp_moment_text(char out[static 32], uint64_t realtime);

/* Keeps the samples, losses and exits in [from, to), by the profile's own clock. */
void vp_profile_keep_within(struct vp_profile *profile, uint64_t from, uint64_t to);
/* Leaves what lies within it; costs are cut in proportion. False, with no change, if the profile lies
 * outside. */
bool vp_profile_crop(struct vp_profile *profile, struct vp_period period);
