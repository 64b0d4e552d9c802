/* tail.h: reads what is appended to a file, also once it is removed, and starts again if it is rewritten. */
#pragma once

#include "base/buffer.h"

struct vp_tail {
    int fd;    /* -1: no file */
    int watch; /* -1: it must be polled */
    bool changed;
    bool restarted; /* it is another file, or was rewritten; the caller clears this */
    uint64_t inode, offset;
    /* By this time on CLOCK_MONOTONIC it had this size. Both stay until that much is read. */
    uint64_t written, size;
    uint8_t head[64];
    struct vp_buffer unread;
};

#define VP_NO_TAIL ((struct vp_tail){.fd = -1, .watch = -1})

/* Takes over `fd`, in place of any file before. `notifier` is an inotify descriptor, or -1. */
void vp_tail_open(struct vp_tail *tail, int fd, int notifier);
void vp_tail_close(struct vp_tail *tail, int notifier);
/* Passes over all that is there now. */
void vp_tail_skip(struct vp_tail *tail);
/* Appends a piece to `unread`, from which the caller consumes. False at the end. */
bool vp_tail_read(struct vp_tail *tail);
/* Passes over a hole, if one comes next. */
void vp_tail_skip_hole(struct vp_tail *tail);
