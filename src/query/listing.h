/* listing.h: a function's instructions, each with its samples and its source line. The code is what was
 * copied while recording, or that of a file with the recorded build id, and never any other. Strings are
 * labels. */
#pragma once

#include "query/hot_spots.h"
#include "query/sources.h"

struct vp_source_line {
    const char *file, *text; /* text: NULL if the file is not at hand */
    uint32_t number;
    double self, calls;
};

struct vp_instruction {
    uint64_t offset;
    const char *text;
    double self, calls;
    uint32_t line; /* an index plus one; 0 if it has none */
};

struct vp_listing {
    const struct vp_hot_function *function;
    uint64_t address;   /* of its start: as linked, or as loaded where there is no file */
    const char *origin; /* where the code is from, in words */
    VP_VEC(struct vp_instruction) instructions;
    VP_VEC(struct vp_source_line) lines;
    VP_VEC(const char *) warnings;
};

struct vp_listing_options {
    struct vp_source_search sources;
    bool intel;
};

/* Fills a zeroed listing, which is to be freed either way. */
bool vp_listing_build(struct vp_listing *listing, struct vp_labels *labels,
                      const struct vp_hot_function *function, const struct vp_listing_options *options,
                      struct vp_err *err) VP_MUST_USE;
void vp_listing_free(struct vp_listing *listing);

/* These give the image's file with its code, rather than its debug file; or -1. They set *built to the
 * latest time at which it can have been built. */
struct vp_found vp_find_recorded_file(const struct vp_profile *profile, const struct vp_image *image,
                                      const struct vp_search *search, uint64_t *built);
int vp_open_recorded_file(const struct vp_profile *profile, const struct vp_image *image,
                          const struct vp_search *search, uint64_t *built);
