/* tui.h: the terminal browser, on a file or on a recording as it runs. */
#pragma once

#include <stdio.h>

#include "query/select.h"

struct vp_tui_options {
    const char *title;
    const struct vp_filter *filter;
    const struct vp_search *search;
    bool colour;
    /* Pages of text, which other views write. */
    void (*annotate)(FILE *out, const struct vp_selection *selection);
    void (*explain)(FILE *out, const struct vp_profile *profile);

    const struct vp_profile *profile;
    /* For a recording: readable when `update` is due; else -1. That gives the profile anew, which voids the
     * one before, and sets *ended after the last. It gives NULL on failure. */
    int fd;
    const struct vp_profile *(*update)(void *context, bool *ended, struct vp_err *err);
    void *context;
};

/* Until the user quits, or SIGINT, SIGTERM or SIGHUP. The terminal is restored however the process ends,
 * short of SIGKILL. */
bool vp_tui_run(const struct vp_tui_options *options, struct vp_err *err) VP_MUST_USE;
