/* tail.h: reads what is appended to a file, also once it is removed, and starts again if it is rewritten. */
#pragma once

#include <sys/types.h>

#include "base/buffer.h"
#include "base/bytes.h"

struct vp_file_status {
    uint64_t inode, size;
    uint64_t written; /* the latest time at which it may have been, on our CLOCK_MONOTONIC */
    bool whole;       /* no page of it is missing */
};

/* The first member of its maker's own struct. */
struct vp_growing_file {
    /* False if it can no longer be read. */
    bool (*measure)(struct vp_growing_file *file, struct vp_file_status *out);
    /* How many bytes it has read. 0: the page there is missing, as from a page cache. -1: try later. */
    ssize_t (*read)(struct vp_growing_file *file, uint64_t offset, void *out, size_t count);
    /* A cheap test: may it have changed since it was last measured? */
    bool (*has_changed)(struct vp_growing_file *file);
    /* Where the hole at that offset ends; UINT64_MAX if it never does. This one may be NULL. */
    uint64_t (*next_data)(struct vp_growing_file *file, uint64_t offset);
    void (*close)(struct vp_growing_file *file);
};

/* All zero has no file. */
struct vp_tail {
    struct vp_growing_file *file;
    /* The caller clears these two. */
    bool restarted; /* it is another file, or was rewritten */
    bool skipped;   /* pages were missing just before `unread` */
    bool stalled;   /* there is more, but it cannot be read just now */
    bool has_gaps;
    unsigned retries;
    uint64_t offset;
    struct vp_file_status status; /* it stays until that much is read */
    uint8_t ends[2][64];          /* the first and the last bytes read, to tell a rewrite from growth */
    struct vp_buffer unread;
};

/* Takes over the file, in place of any before. False, and it is closed, if it is the one that is open. */
bool vp_tail_open(struct vp_tail *tail, struct vp_growing_file *file);
void vp_tail_close(struct vp_tail *tail);
bool vp_tail_has_news(struct vp_tail *tail);
/* Passes over all that is there now. */
void vp_tail_skip(struct vp_tail *tail);
/* Appends a piece to `unread`, from which the caller consumes. False at the end. */
bool vp_tail_read(struct vp_tail *tail);
/* Passes over a hole, if one comes next. */
void vp_tail_skip_hole(struct vp_tail *tail);
/* The file's first `size` bytes, for reading again. */
struct vp_bytes vp_tail_bytes(const struct vp_tail *tail, uint64_t size);
