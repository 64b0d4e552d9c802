/* counts.h: the counts of folded stacks. Where some have fractions, all are multiplied by a power of ten,
 * which keeps their shares. */
#pragma once

#include <stdint.h>

#include "base/error.h"

/* Zero it, let it see every count, and settle it. */
struct vp_count_scale {
    uint64_t factor;
    unsigned decimals;
    double total;
    uint64_t like_thousands; /* the number of the first line with a count such as 1.250 */
    bool has_plain, has_fraction, has_clear_fraction;
};

void vp_count_scale_see(struct vp_count_scale *scale, const char *word, uint64_t line);
/* Fails if a point may as well separate thousands, and that would change the result. */
bool vp_count_scale_settle(struct vp_count_scale *scale, struct vp_err *err) VP_MUST_USE;
bool vp_parse_count(const struct vp_count_scale *scale, const char *word, uint64_t *out);
