/* output.h: the files that commands write. Each is a new file: a link at its path is replaced, never
 * followed. "-", /dev/stdout and /dev/fd/N are descriptors, and a device or a trusted user's pipe is written
 * to as it is. Under sudo, a file belongs to the user who ran that, if they could have made it themselves.
 *
 * A file begins as a draft, and displaces the one at its path only when it is published or closed. One that
 * is not `whole` is locked while it grows, so that no other virtprof takes its path. */
#pragma once

#include <stdio.h>
#include <sys/types.h>

#include "base/error.h"

struct vp_output_style {
    mode_t mode;
    bool binary;    /* so not for a terminal */
    bool keeps_old; /* as PATH.old */
    bool whole;     /* it takes its name only once it is closed without a failure */
    bool durable;   /* closing waits for the disk */
};

/* Mode 0600, as a profile holds kernel addresses. */
#define VP_PROFILE_STYLE .mode = 0600, .binary = true, .keeps_old = true, .durable = true
/* As private, for a view may hold them too. */
#define VP_VIEW_STYLE .mode = 0600, .whole = true, .durable = true

struct vp_output {
    int fd;
    const char *path;
    struct vp_output_style style;
    FILE *stream;
    bool published;
    /* The rest is valid while `draft` is set, which it is for a file. */
    char *draft;
    const char *name;
    int folder, lock;
    bool has_name; /* a growing file that displaces none has it from the start */
};

/* Refuses a path that is one of our inputs, or that another virtprof is writing. Opening checks that too. */
bool vp_output_check(const char *path, bool keeps_old, struct vp_err *err) VP_MUST_USE;
bool vp_output_open(struct vp_output *output, const char *path, struct vp_output_style style,
                    struct vp_err *err) VP_MUST_USE;
/* For a recording, which can be read while it grows. */
bool vp_output_create(struct vp_output *output, const char *path, struct vp_err *err) VP_MUST_USE;
/* In place of `fd`. It is closed with the output. */
FILE *vp_output_stream(struct vp_output *output);
/* For a growing file that now holds something. Does nothing the second time, or if `fd` is -1. */
bool vp_output_publish(struct vp_output *output, struct vp_err *err) VP_MUST_USE;
/* Would publishing it put another file out of its place? */
bool vp_output_displaces(const struct vp_output *output);
/* Publishes it too. Does nothing if `fd` is -1. */
bool vp_output_close(struct vp_output *output, struct vp_err *err) VP_MUST_USE;
/* Gives up on one that is still open. Unless it was published, the folder is as it was before. */
void vp_output_drop(struct vp_output *output);
