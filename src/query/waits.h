/* waits.h: the time in which tasks waited, by what they waited for and where. */
#pragma once

#include "query/select.h"

/* Its texts are labels. */
struct vp_wait_row {
    uint32_t machine, kind;
    const char *process;
    const char *object;  /* "" if it is not known */
    const char *callers; /* the few innermost that tell most, as in "fsync < commit < main" */
    double seconds;
    bool comes_first; /* it holds up work, and for long enough to matter */
};

struct vp_wait_table {
    VP_VEC(struct vp_wait_row) rows; /* by machine; then those that come first; then longest first */
    struct vp_intern keys;
    struct vp_map row_of_stack;
};

/* For a table that starts all zero, and whose rows stay in the order in which they came: the sample's row,
 * which is added if it is new. The sample must be of a wait. */
uint32_t vp_wait_row_of(struct vp_wait_table *table, struct vp_labels *labels,
                        const struct vp_profile_sample *sample);

struct vp_wait_table vp_wait_table_build(const struct vp_selection *selection);
void vp_wait_table_free(struct vp_wait_table *table);

/* The stack without the frames that vp_wait_push_marks has put on it. Sets *object to a label, or "". */
uint32_t vp_wait_stack(struct vp_labels *labels, uint32_t stack, const char **object);
