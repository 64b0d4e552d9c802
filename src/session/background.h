/* background.h: a session in a child process, for a parent that has other work, such as a display. The child
 * gets SIGTERM when the parent dies, and then finishes its profile. */
#pragma once

#include "session/session.h"

struct vp_background_options {
    const struct vp_plan *plan;
    const char *command_line; /* for the profile */
    int output;
    vp_say_function *say;
    const int *stdio; /* as vp_child_options has it */
    bool detached;    /* only its parent stops it, and not the terminal */
};

struct vp_background {
    struct vp_child child;
    /* What the child has reported so far. */
    struct vp_background_report {
        bool started;
        struct vp_err err;           /* VP_E_NONE unless the recording has failed */
        struct vp_workload workload; /* how the plan's command ended */
    } report;
};

bool vp_background_start(struct vp_background *background, const struct vp_background_options *options,
                         struct vp_err *err) VP_MUST_USE;
/* Waits until it samples. False if it has ended instead. */
bool vp_background_await(struct vp_background *background);
/* Waits for its end, and takes its last report. Send the child SIGTERM first to stop the recording. */
void vp_background_finish(struct vp_background *background);
