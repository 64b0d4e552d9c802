/* totals.h: the machines of a running recording, and what each has given so far. All zero is empty. */
#pragma once

#include <stdio.h>

#include "base/memory.h"
#include "stream/event.h"

struct vp_machine_total {
    char *name; /* NULL for the host */
    uint64_t samples, lost[VP_LOSS_COUNT];
};

typedef VP_VEC(struct vp_machine_total) vp_machine_totals;

/* Takes machines, samples and losses. */
void vp_machine_totals_add(vp_machine_totals *machines, const struct vp_event *event);
void vp_machine_totals_print(const vp_machine_totals *machines, FILE *out);
void vp_machine_totals_free(vp_machine_totals *machines);
