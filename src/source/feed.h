/* feed.h: the bytes of a file or pipe that is being imported, with a look ahead. */
#pragma once

#include <time.h>
#include <zlib.h>

#include "base/buffer.h"

struct vp_feed {
    int fd;        /* borrowed */
    int folder;    /* borrowed; -1 unless a folder was given, whose file `data` is then what is read */
    uint64_t size; /* if `fd` is a regular file that is read from its start; else 0 */
    struct timespec modified; /* of a regular file; else 0 */
    uint64_t offset;          /* of the next byte */
    int error;                /* an errno that has ended the feed: see vp_feed_check */
    bool cut;                 /* its gzip stream ended early or was damaged */
    /* May be NULL. `size` is 0 if it is not known. */
    void (*progress)(uint64_t done, uint64_t size);

    struct vp_buffer window, packed;
    size_t at;
    uint64_t bytes_read, inflated;
    z_stream *inflater;
    int spool, in_folder;
    bool ended, between_members;
};

struct vp_feed vp_feed_on(int fd);
void vp_feed_free(struct vp_feed *feed);

/* How many bytes lie at vp_feed_bytes(), which may move: at least `count`, unless the input ends first. */
size_t vp_feed_fill(struct vp_feed *feed, size_t count);
/* False if the input ends first. */
bool vp_feed_skip(struct vp_feed *feed, uint64_t count);
/* Before any byte is skipped: if the input is gzip, gives its content from now on. */
void vp_feed_unzip(struct vp_feed *feed);
/* Before any byte is skipped: makes `fd` a regular file, by way of a temporary one if need be. */
bool vp_feed_make_seekable(struct vp_feed *feed, struct vp_err *err) VP_MUST_USE;
/* For a feed that has been made seekable. */
bool vp_feed_rewind(struct vp_feed *feed, struct vp_err *err) VP_MUST_USE;

enum { VP_MAX_LINE = 16 << 20 };
#define VP_BYTE_ORDER_MARK "\xef\xbb\xbf"

static inline char *vp_without_mark(char *text)
{
    return text + (strncmp(text, VP_BYTE_ORDER_MARK, strlen(VP_BYTE_ORDER_MARK)) == 0
                       ? strlen(VP_BYTE_ORDER_MARK)
                       : 0);
}

/* All zero is before the first. */
struct vp_text_line {
    struct vp_buffer text; /* without its ending; cut after somewhat more than VP_MAX_LINE bytes */
    uint64_t number;
    bool ended; /* it had an ending: LF, CR or both */
};
/* False at the end. */
bool vp_feed_line(struct vp_feed *feed, struct vp_text_line *line);
/* Up to the first ending. */
size_t vp_line_length(const uint8_t *bytes, size_t count);
/* A temporary file without a name, or -1. */
int vp_open_spool(void);

/* False if a read has failed, or the input is a compression bomb. */
bool vp_feed_check(const struct vp_feed *feed, struct vp_err *err) VP_MUST_USE;

static inline const uint8_t *vp_feed_bytes(const struct vp_feed *feed)
{
    return feed->window.at + feed->at;
}
