/* archive.h: a tar file of a profile and what annotate needs for it on another machine. */
#pragma once

#include "query/profile.h"
#include "query/sources.h"

struct vp_archive_totals {
    size_t binaries, debug_files, sources;
    VP_VEC(const struct vp_image *) missing; /* files with a build id that were not found */
};

/* Frees nothing of *totals. Without `with_sources`, `sources` serves for its search alone. */
bool vp_archive_write(int tar, const struct vp_profile *profile, const struct vp_source_search *sources,
                      bool with_sources, struct vp_archive_totals *totals, struct vp_err *err) VP_MUST_USE;
