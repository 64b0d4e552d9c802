/* naming.h: names for frames that had none when they were recorded. */
#pragma once

#include "object/lines.h"
#include "object/ranges.h"
#include "query/profile.h"

/* Applies the profile's own late names. Name N reaches frame F if names_before[F] <= N. */
void vp_profile_apply_late_names(struct vp_profile *profile, const struct vp_late_name *names, size_t count,
                                 const uint32_t *names_before);

/* Names the frames that are in no file, where the user has named their addresses. The last range wins. */
void vp_profile_apply_ranges(struct vp_profile *profile, const struct vp_ranges *ranges);

/* The search for one of the profile's images: only a guest's may be given files that came from guests. */
struct vp_search vp_search_for(const struct vp_profile *profile, const struct vp_image *image,
                               const struct vp_search *search);
/* vp_lines_open, with that search. */
struct vp_lines *vp_profile_lines(const struct vp_profile *profile, const struct vp_image *image,
                                  const struct vp_search *search);

/* Could another copy of the frame's file, found by its build id, give it a name? */
bool vp_frame_wants_file(const struct vp_frame *frame);
/* Looks for those files, and names what it can. */
void vp_profile_resolve(struct vp_profile *profile, const struct vp_search *search);

/* For a comparison. An offset means the same function only in the same build, so this forgets where unnamed
 * functions start, unless both know that for a file with the same build id. */
void vp_profiles_pool_unpaired(struct vp_profile *old, struct vp_profile *new);
