/* control.h: a pipe on which the recording's owner names ranges while it runs. */
#pragma once

#include "base/buffer.h"
#include "stream/event.h"

struct vp_control {
    int fd;
    const char *path;
    bool made; /* so it is ours to remove */
    struct vp_buffer unread;
    unsigned complaints;
};

/* Makes the pipe, or takes one that only we can write to. Borrows the path. */
bool vp_control_open(struct vp_control *control, const char *path, struct vp_err *err) VP_MUST_USE;
/* Emits a range for each good line that has come, and a note for each bad one. */
void vp_control_drain(struct vp_control *control, const struct vp_sink *sink);
void vp_control_close(struct vp_control *control);
