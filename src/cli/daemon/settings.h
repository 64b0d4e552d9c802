/* settings.h: the daemon's options, from its configuration file and then from its command line. */
#pragma once

#include "cli/daemon/push_options.h"
#include "cli/record/options.h"
#include "daemon/rotation.h"
#include "daemon/supervisor.h"

enum { VP_DAEMON_FREQUENCY = 19 };

struct vp_daemon_settings {
    struct vp_record_settings record; /* first: parsing it fills the rest too */
    const char *config, *max_overhead;
    struct vp_helper_settings helpers;
    struct vp_rotation_limits limits;
    struct vp_push_options push;
    struct vp_buffer recording_lines; /* those of the file that say what to record, and how */
};

extern const struct vp_option vp_daemon_options[];

/* NULL on failure. */
struct vp_daemon_settings *vp_daemon_settings_read(char **arguments, struct vp_err *err);
void vp_daemon_settings_free(struct vp_daemon_settings *settings);
