/* daemon_settings.h: the daemon's options, from its configuration file and then from its command line. */
#pragma once

#include "cli/push_options.h"
#include "cli/record_plan.h"
#include "daemon/rotation.h"

enum { VP_DAEMON_FREQUENCY = 19 };

struct vp_daemon_settings {
    struct vp_record_plan plan; /* first: parsing it fills the rest too */
    const char *folder, *config, *max_overhead, *metrics_address, *metrics_file;
    struct vp_rotation_limits limits;
    struct vp_push_options push;
    char *config_text;
    struct vp_buffer recording_lines; /* those of the file that say what to record, and how */
};

extern const struct vp_option vp_daemon_options[];

/* NULL on failure. The plan is not open yet. */
struct vp_daemon_settings *vp_daemon_settings_read(char **arguments, struct vp_err *err);
/* The same from the file as it was when `old` was read. */
struct vp_daemon_settings *vp_daemon_settings_copy(const struct vp_daemon_settings *old, char **arguments,
                                                   struct vp_err *err);
void vp_daemon_settings_free(struct vp_daemon_settings *settings);
