/* tally.h: counts the selected samples by stack, once contexts are merged into groups and frames into
 * classes. What is to be merged is the caller's choice; every view that aggregates starts here. */
#pragma once

#include "query/select.h"

struct vp_tally_entry {
    uint32_t group, path;
    uint64_t count;
};

struct vp_tally {
    VP_VEC(struct vp_node) paths;          /* items are classes; each path is listed once */
    VP_VEC(struct vp_tally_entry) entries; /* ordered by group, then path */
};

struct vp_tally vp_tally(const struct vp_selection *selection, const uint32_t *group_of_context,
                         const uint32_t *class_of_frame);
void vp_tally_free(struct vp_tally *tally);
