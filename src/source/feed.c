#include "source/feed.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "base/expansion.h"
#include "base/file.h"

enum { READ_SIZE = 256 << 10, GZIP_WINDOW = 15 + 16, ANY_RATIO_BYTES = 64 << 20, MAX_RATIO = 256 };

struct vp_feed vp_feed_on(int fd)
{
    struct vp_feed feed = {.fd = fd, .folder = -1, .spool = -1};
    struct stat status;
    feed.in_folder = openat(fd, "data", O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (feed.in_folder >= 0) {
        feed.folder = fd;
        feed.fd = fd = feed.in_folder;
    }
    if (fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && lseek(fd, 0, SEEK_CUR) == 0) {
        feed.size = (uint64_t)status.st_size;
        feed.modified = status.st_mtim;
    }
    vp_buffer_room(&feed.window, READ_SIZE);
    return feed;
}

static void stop_inflating(struct vp_feed *feed)
{
    if (feed->inflater)
        inflateEnd(feed->inflater);
    free(feed->inflater);
    feed->inflater = NULL;
}

void vp_feed_free(struct vp_feed *feed)
{
    stop_inflating(feed);
    vp_buffer_free(&feed->window);
    vp_buffer_free(&feed->packed);
    vp_fd_drop(&feed->spool);
    vp_fd_drop(&feed->in_folder);
}

static bool read_more(struct vp_feed *feed, struct vp_buffer *into)
{
    ssize_t count = TEMP_FAILURE_RETRY(vp_read_some(feed->fd, into, READ_SIZE));
    if (count < 0)
        feed->error = errno;
    if (count <= 0)
        return false;
    feed->bytes_read += (size_t)count;
    if (feed->progress)
        feed->progress(feed->bytes_read, feed->size);
    return true;
}

static bool inflate_more(struct vp_feed *feed)
{
    z_stream *stream = feed->inflater;
    if (stream->avail_in == 0) {
        feed->packed.count = 0;
        read_more(feed, &feed->packed);
        stream->next_in = feed->packed.at;
        stream->avail_in = (uInt)feed->packed.count;
        if (stream->avail_in == 0 && feed->between_members)
            return false;
    }
    stream->next_out = vp_buffer_room(&feed->window, READ_SIZE);
    stream->avail_out = READ_SIZE;
    int result = inflate(stream, Z_NO_FLUSH);
    if (result == Z_MEM_ERROR)
        vp_out_of_memory();
    feed->window.count += READ_SIZE - stream->avail_out;
    feed->inflated += READ_SIZE - stream->avail_out;
    if (vp_is_bomb(feed->bytes_read - stream->avail_in, feed->inflated, ANY_RATIO_BYTES, MAX_RATIO)) {
        feed->error = EOVERFLOW;
        return false;
    }
    feed->between_members = result == Z_STREAM_END;
    if (feed->between_members)
        result = inflateReset(stream);
    feed->cut = result != Z_OK;
    return !feed->cut;
}

size_t vp_feed_fill(struct vp_feed *feed, size_t count)
{
    while (feed->window.count - feed->at < count && !feed->ended) {
        vp_buffer_consume(&feed->window, feed->at);
        feed->at = 0;
        feed->ended = !(feed->inflater ? inflate_more(feed) : read_more(feed, &feed->window));
    }
    return feed->window.count - feed->at;
}

bool vp_feed_skip(struct vp_feed *feed, uint64_t count)
{
    for (size_t held; count > 0 && (held = vp_feed_fill(feed, 1)) > 0;) {
        size_t step = (size_t)VP_MIN(count, (uint64_t)held);
        feed->at += step;
        feed->offset += step;
        count -= step;
    }
    return count == 0;
}

void vp_feed_unzip(struct vp_feed *feed)
{
    if (vp_feed_fill(feed, 3) < 3 || memcmp(vp_feed_bytes(feed), "\x1f\x8b\x08", 3) != 0)
        return;
    vp_buffer_put(&feed->packed, feed->window.at, feed->window.count);
    feed->window.count = 0;
    feed->inflater = vp_new(z_stream);
    feed->inflater->next_in = feed->packed.at;
    feed->inflater->avail_in = (uInt)feed->packed.count;
    feed->ended = false;
    if (inflateInit2(feed->inflater, GZIP_WINDOW) != Z_OK)
        vp_out_of_memory();
}

bool vp_feed_check(const struct vp_feed *feed, struct vp_err *err)
{
    errno = feed->error;
    if (errno == EOVERFLOW && feed->inflated > 0)
        return vp_fail(err, VP_E_UNSUPPORTED, "if you trust it, expand it first, or pipe it from zcat to -",
                       "a gzip file that expands more than %d times", MAX_RATIO);
    return errno == 0 || vp_fail_errno(err,
                                       errno == EISDIR ? "name a file, a folder of profiles, an OProfile "
                                                         "session, or what perf record --threads wrote"
                                                       : NULL,
                                       "cannot be read");
}

int vp_open_spool(void)
{
    const char *folder = getenv("TMPDIR");
    int fd = open(folder ? folder : "/tmp", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    return fd >= 0 ? fd : memfd_create("import", MFD_CLOEXEC);
}

static bool cannot_spool(struct vp_err *err)
{
    return vp_fail_errno(err, "give the file by name, or set TMPDIR", "cannot keep a temporary copy");
}

bool vp_feed_make_seekable(struct vp_feed *feed, struct vp_err *err)
{
    if (feed->size > 0 && !feed->inflater)
        return true;
    feed->spool = vp_open_spool();
    if (feed->spool < 0)
        return cannot_spool(err);
    for (size_t held; (held = vp_feed_fill(feed, 1)) > 0; vp_feed_skip(feed, held))
        if (!vp_write_all(feed->spool, vp_feed_bytes(feed), held))
            return cannot_spool(err);
    if (!vp_feed_check(feed, err))
        return false;
    stop_inflating(feed);
    feed->fd = feed->spool;
    feed->size = feed->offset;
    return vp_feed_rewind(feed, err);
}

bool vp_feed_rewind(struct vp_feed *feed, struct vp_err *err)
{
    feed->offset = feed->bytes_read = feed->window.count = feed->at = 0;
    feed->ended = false;
    return lseek(feed->fd, 0, SEEK_SET) == 0 || cannot_spool(err);
}

size_t vp_line_length(const uint8_t *bytes, size_t count)
{
    enum { PIECE = 256 }; /* so that the search for one ending does not run far past the other */
    for (size_t at = 0; at < count; at += PIECE) {
        size_t piece = VP_MIN(count - at, (size_t)PIECE);
        const uint8_t *newline = memchr(bytes + at, '\n', piece);
        const uint8_t *carriage = memchr(bytes + at, '\r', newline ? (size_t)(newline - bytes) - at : piece);
        if (newline || carriage)
            return (size_t)((carriage ? carriage : newline) - bytes);
    }
    return count;
}

bool vp_feed_line(struct vp_feed *feed, struct vp_text_line *line)
{
    line->text.count = 0;
    line->ended = false;
    line->number++;
    for (size_t held; !line->ended && line->text.count <= VP_MAX_LINE && (held = vp_feed_fill(feed, 1));) {
        size_t length = vp_line_length(vp_feed_bytes(feed), held);
        vp_buffer_put(&line->text, vp_feed_bytes(feed), length);
        vp_feed_skip(feed, length);
        line->ended = length < held;
    }
    if (line->ended)
        vp_feed_skip(feed, vp_feed_fill(feed, 2) >= 2 && memcmp(vp_feed_bytes(feed), "\r\n", 2) == 0 ? 2 : 1);
    return line->ended || line->text.count > 0;
}
