#include "disk/helper/bfio.h"

#include <stdio.h>

#include "base/memory.h"

struct stream {
    struct vp_bytes bytes;
    uint64_t position;
};

// NOLINTBEGIN(readability-non-const-parameter): the signatures are the library's
static int say_yes(intptr_t *stream, libbfio_error_t **error)
{
    (void)stream, (void)error;
    return 1;
}

static int open_stream(intptr_t *stream, int flags, libbfio_error_t **error)
{
    (void)flags;
    return say_yes(stream, error);
}

static int close_stream(intptr_t *stream, libbfio_error_t **error)
{
    (void)stream, (void)error;
    return 0;
}

static int free_stream(intptr_t **stream, libbfio_error_t **error)
{
    free(*stream);
    *stream = NULL;
    return say_yes(NULL, error);
}

static ssize_t read_stream(intptr_t *context, uint8_t *out, size_t count, libbfio_error_t **error)
{
    (void)error;
    struct stream *stream = (struct stream *)context;
    if (!vp_bytes_read(&stream->bytes, stream->position, out, count))
        return -1;
    stream->position += count;
    return (ssize_t)count;
}

static off64_t seek_stream(intptr_t *context, off64_t offset, int whence, libbfio_error_t **error)
{
    (void)error;
    struct stream *stream = (struct stream *)context;
    stream->position = (uint64_t)offset + (whence == SEEK_CUR   ? stream->position
                                           : whence == SEEK_END ? stream->bytes.size
                                                                : 0);
    return (off64_t)stream->position;
}

static int measure_stream(intptr_t *context, size64_t *size, libbfio_error_t **error)
{
    (void)error;
    *size = ((struct stream *)context)->bytes.size;
    return 1;
}
// NOLINTEND(readability-non-const-parameter)

libbfio_handle_t *vp_bfio_of(struct vp_bytes bytes)
{
    libbfio_handle_t *handle = NULL;
    struct stream *stream = vp_new(struct stream);
    stream->bytes = bytes;
    libbfio_handle_initialize(&handle, (intptr_t *)stream, free_stream, NULL, open_stream, close_stream,
                              read_stream, NULL, seek_stream, say_yes, say_yes, measure_stream,
                              LIBBFIO_FLAG_IO_HANDLE_MANAGED, NULL);
    libbfio_handle_open(vp_allocated(handle), LIBBFIO_OPEN_READ, NULL);
    return handle;
}
