/* daemon_helpers.h: keeps the daemon's pushers and its metrics going, as its settings say. */
#pragma once

#include "cli/daemon_settings.h"
#include "daemon/helper.h"

/* Set `metrics`, and -1 for `listener`, in a zeroed one. */
struct vp_daemon_helpers {
    struct vp_metrics *metrics;
    int listener;
    char *address; /* as it was given for the listener */
    struct vp_child server, pushers[VP_MAX_DESTINATIONS];
    bool dismissed[VP_MAX_DESTINATIONS];
    uint64_t windows_told, saved;
    bool cannot_save;
};

/* For new settings. On failure nothing has changed. */
bool vp_daemon_helpers_configure(struct vp_daemon_helpers *helpers, const struct vp_daemon_settings *settings,
                                 struct vp_err *err) VP_MUST_USE;
/* Once a second: starts those that are missing, and passes on the news. */
void vp_daemon_helpers_tend(struct vp_daemon_helpers *helpers, const struct vp_daemon_settings *settings);
/* With `push_rest`, waits a while for the closed windows to be pushed. */
void vp_daemon_helpers_end(struct vp_daemon_helpers *helpers, const struct vp_daemon_settings *settings,
                           bool push_rest);
