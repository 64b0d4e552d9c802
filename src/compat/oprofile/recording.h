/* recording.h: one stretch of sampling: `virtprof record`, with OProfile's settings put into its options. */
#pragma once

#include "base/child.h"
#include "compat/oprofile/settings.h"

struct op_recording {
    struct vp_child recorder;
    int lock;
    char *profile;
    const char *timer_reason; /* why the timer stands in for an event; or NULL */
};

/* Returns once it samples, or with what it said as the cause. `target` is record's own options. What it says
 * goes to the end of `log`. It ends by itself if we die. */
bool op_recording_start(struct op_recording *recording, const struct op_settings *settings,
                        const op_words *target, const char *session, int log, struct vp_err *err) VP_MUST_USE;
/* Finishes the profile. False if the recorder had failed. `profile` is then the caller's to free. */
bool op_recording_stop(struct op_recording *recording);
