/* recording.h: one stretch of sampling: a session whose plan is made from OProfile's settings. */
#pragma once

#include "compat/oprofile/settings.h"
#include "session/background.h"

struct op_recording {
    struct vp_background recorder;
    int lock;
    char *profile;
    const char *timer_reason; /* why the timer stands in for an event; or NULL */
};

/* Returns once it samples. `target` says what to record, and the settings add how. The recorder's messages go
 * to the end of `log`. It ends by itself if we die. */
bool op_recording_start(struct op_recording *recording, const struct op_settings *settings,
                        const struct vp_plan *target, const char *session, int log, struct vp_err *err)
    VP_MUST_USE;
/* Finishes the profile, and adds a failure's cause to the log. False if the recorder had failed. `profile` is
 * then the caller's to free. */
bool op_recording_stop(struct op_recording *recording, int log);
