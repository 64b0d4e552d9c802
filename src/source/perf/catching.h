/* catching.h: has a recording's events wake the catcher for as long as that is of use. All zero is idle. */
#pragma once

#include "source/perf/catcher.h"
#include "source/perf/events.h"

struct vp_catching {
    struct vp_catcher *catcher; /* NULL until a process has a program */
    uint64_t last_use;
    size_t watched; /* how many of the events have been looked at; 0 while it is idle */
};

void vp_catching_set_program(struct vp_catching *catching, struct vp_perf_events *events, uint32_t pid,
                             const struct vp_process_program *program);
/* For each sample. */
void vp_catching_lend(struct vp_catching *catching, struct vp_event *sample);
/* After each drain. */
void vp_catching_tend(struct vp_catching *catching, struct vp_perf_events *events);
