/* output.h: the files that commands write. Each is a new file: a link at its path is replaced, never
 * followed. "-", /dev/stdout and /dev/fd/N are descriptors, and a device or a trusted user's pipe is written
 * to as it is. */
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

struct vp_output {
    int fd;
    const char *path;
    struct vp_output_style style;
    FILE *stream;
    /* Where a whole file is to go, while `draft` is set. */
    char *draft;
    const char *name;
    int folder;
};

bool vp_output_open(struct vp_output *output, const char *path, struct vp_output_style style,
                    struct vp_err *err) VP_MUST_USE;
/* For a recording, which can be read while it grows. */
bool vp_output_create(struct vp_output *output, const char *path, struct vp_err *err) VP_MUST_USE;
/* In place of `fd`. It is closed with the output. */
FILE *vp_output_stream(struct vp_output *output);
/* Does nothing if `fd` is -1. */
bool vp_output_close(struct vp_output *output, struct vp_err *err) VP_MUST_USE;
/* Gives up on one that is still open. What a whole file was to replace stays. */
void vp_output_drop(struct vp_output *output);
