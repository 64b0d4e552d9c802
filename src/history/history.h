/* history.h: the profiles of a folder that cover a period, and the rate at which they can be added up. */
#pragma once

#include "query/period.h"

#define VP_DAEMON_COMMAND "virtprof daemon" /* begins the command line of each of its windows */

typedef VP_VEC(char *) vp_paths;

/* All zero is empty. */
struct vp_history {
    uint64_t first_start, last_start; /* of all the profiles; 0 if none has a date */
    /* The highest among the daemon's windows that are chosen. */
    struct vp_intern machines;
    VP_VEC(uint32_t) frequencies; /* by those */
    uint64_t event_frequency;
};

/* Reads the start of each, and drops the paths of those that cannot reach into the period. */
void vp_history_choose(struct vp_history *history, vp_paths *paths, struct vp_period period);
/* Makes a window that had a lower rate count as one of the highest would have. Weights keep their sum. */
void vp_history_even_out(struct vp_history *history, struct vp_profile *window);
void vp_history_free(struct vp_history *history);

/* Is a daemon still writing it? */
bool vp_window_is_open(int fd);
