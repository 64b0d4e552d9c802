#include "record/control.h"

#include <fcntl.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/trust.h"
#include "object/ranges.h"

enum { MAX_LINE = 8192, MAX_COMPLAINTS = 100, PIPE_BYTES = 1 << 20 };

static bool is_our_pipe(const struct stat *status)
{
    return S_ISFIFO(status->st_mode) && status->st_uid == geteuid() &&
           !(status->st_mode & (S_IWGRP | S_IWOTH));
}

bool vp_control_open(struct vp_control *control, const char *path, struct vp_err *err)
{
    const char *name;
    VP_CLOSED int folder = vp_open_parent(path, &name);
    *control =
        (struct vp_control){.fd = -1, .path = path, .made = folder >= 0 && mkfifoat(folder, name, 0600) == 0};
    if (!control->made && errno != EEXIST)
        return vp_fail_errno(err, "give a new name in a folder that you can write to",
                             "cannot make the pipe %s", path);
    struct stat status;
    /* Open for writing too, so that it does not end with each writer. */
    if (lstat(path, &status) == 0 && is_our_pipe(&status))
        control->fd = open(path, O_RDWR | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
    return (control->fd >= 0 && fstat(control->fd, &status) == 0 && is_our_pipe(&status)) ||
           vp_fail(err, VP_E_DENIED, "remove it, or give another name",
                   "%s is not a pipe that only you can write to", path);
}

static void take_line(struct vp_control *control, const char *line, uint64_t time, const struct vp_sink *sink)
{
    VP_SCOPED(vp_ranges_free) struct vp_ranges ranges = {0};
    struct vp_err err;
    if (!vp_ranges_parse_line(&ranges, line, &err) && ++control->complaints <= MAX_COMPLAINTS) {
        VP_FREED char *text =
            vp_format("a line on the control pipe is skipped%s: %s",
                      control->complaints == MAX_COMPLAINTS ? ", and later ones in silence" : "", err.cause);
        vp_emit_note(sink, 0, text, err.remedy);
    }
    VP_EACH (range, &ranges.list)
        vp_emit(sink, &(struct vp_event){.kind = VP_EVENT_RANGE, .time = time, .range = *range});
}

void vp_control_drain(struct vp_control *control, const struct vp_sink *sink)
{
    struct vp_buffer *unread = &control->unread;
    struct stat status;
    if (vp_read_some(control->fd, unread, PIPE_BYTES) <= 0 || fstat(control->fd, &status) != 0)
        return;
    /* We may have been slow to wake. */
    uint64_t now = vp_now(), time = vp_monotonic_of_file_time(status.st_mtim, now);
    size_t done = 0;
    for (uint8_t *end; (end = memchr(unread->at + done, '\n', unread->count - done));
         done = (size_t)(end - unread->at) + 1) {
        *end = 0;
        take_line(control, (char *)unread->at + done, time, sink);
    }
    vp_buffer_consume(unread, done);
    if (unread->count > MAX_LINE) {
        take_line(control, "a line of over 8 KiB", time, sink);
        unread->count = 0;
        vp_buffer_put(unread, "#", 1); /* the rest of it is a comment */
    }
}

void vp_control_close(struct vp_control *control)
{
    vp_fd_drop(&control->fd);
    if (control->made)
        unlink(control->path);
    vp_buffer_free(&control->unread);
}
