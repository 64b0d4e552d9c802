/* tail.h: reads what is appended to a file, also once it is removed, and starts again if it is rewritten. */
#pragma once

#include "base/buffer.h"

struct vp_tail {
    int fd;    /* -1: no file */
    int watch; /* -1: it must be polled */
    bool changed;
    uint64_t inode, offset;
    uint64_t written; /* when it last was, on CLOCK_MONOTONIC */
    uint8_t head[64];
    struct vp_buffer unread;
};

#define VP_NO_TAIL ((struct vp_tail){.fd = -1, .watch = -1})

/* Takes over `fd`, in place of any file before. `notifier` is an inotify descriptor, or -1. */
void vp_tail_open(struct vp_tail *tail, int fd, int notifier);
void vp_tail_close(struct vp_tail *tail, int notifier);
/* Passes over all that is there now. */
void vp_tail_skip(struct vp_tail *tail);
/* Appends a piece to `unread`, from which the caller consumes. False at the end, and after 1 GiB. */
bool vp_tail_read(struct vp_tail *tail);
