/* stat_print.h: what `stat` has counted, as text or JSON, with the ratios between events. */
#pragma once

#include <stdio.h>

#include "perfabi/counting.h"

struct vp_stat {
    FILE *out;
    bool json, by_interval;
    VP_VEC(struct vp_counted_event *) events;
    vp_ids cpus;             /* a row for each; VP_NO_CPU alone for their sum */
    struct vp_count *before; /* by CPU, then event: as last printed */
    uint64_t printed;        /* when, since the counting began */
};

/* What has been counted since the last call. */
void vp_stat_print(struct vp_stat *stat, uint64_t elapsed);
void vp_stat_free(struct vp_stat *stat);
