/* series.h: what the page filters samples by, beyond their stacks and times. Samples are in one series if
 * they share a machine, an event, a part of a guest's wall time, and a row in the table of waits. */
#pragma once

#include <stdio.h>

#include "query/calls.h"
#include "query/waits.h"

struct vp_page_series {
    uint32_t *of_sample; /* for those that are selected */
    struct vp_intern keys;
    struct vp_wait_table waits;
};

struct vp_page_series vp_page_series_build(const struct vp_selection *selection);
/* The members `series` and `parts` of the `Data` in page/types.d.ts, each after a comma. */
void vp_write_page_series(FILE *out, const struct vp_page_series *series, struct vp_calls *calls,
                          const struct vp_calls_source *source);
void vp_page_series_free(struct vp_page_series *series);
