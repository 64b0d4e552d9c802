/* output.h: the file that a recording goes to. */
#pragma once

#include "base/error.h"

struct vp_output {
    int fd;
    const char *path;
};

/* A new file of mode 0600, as it holds kernel addresses. What was there is kept as PATH.old, and a symlink
 * is moved aside like a file, never followed. "-" is stdout; a pipe or device is written to as it is. */
bool vp_output_create(struct vp_output *output, const char *path, struct vp_err *err) VP_MUST_USE;
/* Does nothing if `fd` is -1. */
bool vp_output_close(struct vp_output *output, struct vp_err *err) VP_MUST_USE;
