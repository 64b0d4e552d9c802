/* tally.h: adds up the worth of the selected samples by stack, once contexts are merged into groups and
 * frames into classes. What is to be merged is the caller's choice; every view that aggregates starts here.
 */
#pragma once

#include "query/select.h"

struct vp_tally_entry {
    uint32_t group, path;
    double worth;
};

/* A path that a group's samples reach. Its callees follow it, up to `end`; so what recurs in a stack is
 * counted once by passing over the branches before the `end` of its last count. */
struct vp_branch {
    uint32_t item, caller; /* the caller's number among the branches; 0 for a root */
    uint64_t number, end;  /* these rise through all the groups of a tally */
    double self, total;
};

/* The first is above the roots, and has the group's total. */
typedef VP_VEC(struct vp_branch) vp_branches;

struct vp_tally {
    VP_VEC(struct vp_node) paths;          /* items are classes; each path is listed once */
    VP_VEC(struct vp_tally_entry) entries; /* ordered by group, then path */

    uint32_t group; /* after vp_tally_next_group */
    vp_branches branches;
    size_t next_entry;
    uint32_t *branch_of_path;
};

/* NULL for either table merges nothing. */
struct vp_tally vp_tally(const struct vp_selection *selection, const uint32_t *group_of_context,
                         const uint32_t *class_of_frame);
/* Fills `group` and `branches`, in time that grows with the tree and not with the depth of each stack. */
bool vp_tally_next_group(struct vp_tally *tally);
void vp_tally_free(struct vp_tally *tally);
