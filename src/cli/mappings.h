/* mappings.h: the options by which the user names ranges of addresses, in record and in the views. */
#pragma once

#include "cli/command.h"
#include "object/ranges.h"

struct vp_mappings {
    vp_words lists, files;
    struct vp_ranges ranges;
};

/* An option group, to be placed at the offset of a struct vp_mappings. */
extern const struct vp_option vp_mapping_options[];

/* Fills `ranges`. A file's bad lines are reported and skipped. */
bool vp_mappings_parse(struct vp_mappings *mappings, struct vp_err *err) VP_MUST_USE;
void vp_mappings_free(struct vp_mappings *mappings);
