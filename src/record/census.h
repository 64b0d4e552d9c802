/* census.h: the machines of a running recording, and what each has given so far. All zero is empty. */
#pragma once

#include <stdio.h>

#include "base/memory.h"
#include "stream/event.h"

struct vp_census_entry {
    char *name; /* NULL for the host */
    uint64_t samples, lost[VP_LOSS_COUNT];
};

typedef VP_VEC(struct vp_census_entry) vp_census;

/* Takes machines, samples and losses. */
void vp_census_see(vp_census *census, const struct vp_event *event);
void vp_census_print(const vp_census *census, FILE *out);
void vp_census_free(vp_census *census);
