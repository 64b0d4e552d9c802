/* supervisor.h: keeps the daemon's pushers and its metrics going, as its settings say. */
#pragma once

#include "daemon/destination.h"
#include "daemon/helper.h"

struct vp_helper_settings {
    const char *folder, *metrics_address, *metrics_file; /* the last two may be NULL */
    const struct vp_destination *destinations;
    size_t destination_count;
    const vp_push_labels *labels;
};

/* Set `say`, `metrics`, and -1 for `listener`, in a zeroed one. */
struct vp_supervisor {
    vp_say_function *say;
    struct vp_metrics *metrics;
    int listener;
    char *address; /* as it was given for the listener */
    struct vp_child server, pushers[VP_MAX_DESTINATIONS];
    bool dismissed[VP_MAX_DESTINATIONS];
    uint64_t windows_told, saved;
    bool cannot_save;
};

/* For new settings. On failure nothing has changed. */
bool vp_supervisor_configure(struct vp_supervisor *helpers, const struct vp_helper_settings *settings,
                             struct vp_err *err) VP_MUST_USE;
/* Once a second: starts those that are missing, and passes on the news. */
void vp_supervisor_tend(struct vp_supervisor *helpers, const struct vp_helper_settings *settings);
/* With `push_rest`, waits a while for the closed windows to be pushed. */
void vp_supervisor_end(struct vp_supervisor *helpers, const struct vp_helper_settings *settings,
                       bool push_rest);
