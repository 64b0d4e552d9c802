/* diff.h: how the shares of functions or stacks changed between two profiles, and whether chance explains it.
 * A share is of its machine's selected samples, so lengths and rates may differ. Work that is evenly
 * slower changes no share, so each machine's total is compared too. */
#pragma once

#include "query/calls.h"

enum { VP_OLD, VP_NEW };

/* A sum over samples: see weights.h. */
struct vp_amount {
    double worth, variance;
};

struct vp_change {
    struct vp_amount amounts[2]; /* old and new */
    double percent[2];
    double score; /* in standard deviations of the sampling noise; negative for a fall */
    bool significant;
};

struct vp_diff_row {
    uint32_t callee, node; /* `node` is the stack, if rows are stacks */
    struct vp_change self, total;
};

/* A machine's samples, without those in which it stood still. */
struct vp_total {
    /* "CPU time" or "waiting" if `sums` are seconds, else the event. NULL if the profiles have no unit in
     * common, or one lacks the machine. */
    const char *of;
    bool in_seconds;
    double sums[2], per_sample[2];
    double sample_seconds[2]; /* whatever `of` is; 0 where the event tells no time */
    bool significant;
};

struct vp_diff {
    struct vp_calls calls; /* series are VP_OLD and VP_NEW */
    bool by_stack;
    struct vp_amount (*amounts)[2];  /* by machine */
    struct vp_total *totals;         /* by machine */
    double seconds[2];               /* the recordings' lengths; 0 if they are not known */
    VP_VEC(struct vp_diff_row) rows; /* by machine, then the largest change in self first */
    /* The score that noise alone would reach, in any of the rows, in one comparison out of twenty. */
    double threshold;
};

/* Sets the sources' series and machines' names as a difference has them. */
void vp_diff_pair(struct vp_calls_source sources[2]);
/* It borrows from the profiles. */
struct vp_diff vp_diff_build(const struct vp_selection *old, const struct vp_selection *new, bool by_stack);
void vp_diff_free(struct vp_diff *diff);
