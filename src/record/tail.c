#include "record/tail.h"

#include <sys/inotify.h>

#include "base/clock.h"
#include "base/file.h"

enum { PIECE = 256 << 10, MAX_BYTES = 1 << 30 };

static uint64_t measure(struct vp_tail *tail)
{
    struct stat status = {0};
    fstat(tail->fd, &status);
    tail->written = vp_monotonic_of_file_time(status.st_mtim, vp_now());
    tail->inode = status.st_ino;
    return (uint64_t)status.st_size;
}

void vp_tail_open(struct vp_tail *tail, int fd, int notifier)
{
    vp_tail_close(tail, notifier);
    VP_FREED char *path = vp_format("/proc/self/fd/%d", fd);
    *tail =
        (struct vp_tail){fd, inotify_add_watch(notifier, path, IN_MODIFY | IN_MASK_CREATE), .changed = true};
    measure(tail);
}

void vp_tail_close(struct vp_tail *tail, int notifier)
{
    if (tail->watch >= 0)
        inotify_rm_watch(notifier, tail->watch);
    vp_fd_drop(&tail->fd);
    vp_buffer_free(&tail->unread);
    *tail = VP_NO_TAIL;
}

static void move_to(struct vp_tail *tail, uint64_t offset)
{
    tail->offset = offset;
    vp_read_at(tail->fd, 0, tail->head, (size_t)VP_MIN(offset, sizeof tail->head));
}

void vp_tail_skip(struct vp_tail *tail)
{
    move_to(tail, measure(tail));
}

bool vp_tail_read(struct vp_tail *tail)
{
    tail->changed = false;
    if (tail->fd < 0)
        return false;
    uint8_t head[sizeof tail->head];
    uint64_t size = measure(tail);
    size_t known = (size_t)VP_MIN(tail->offset, sizeof head);
    if (size < tail->offset || !vp_read_at(tail->fd, 0, head, known) || memcmp(head, tail->head, known) != 0)
        tail->offset = tail->unread.count = 0;
    size_t count = (size_t)VP_MIN(size - tail->offset, (uint64_t)PIECE);
    if (count == 0 || tail->offset >= MAX_BYTES ||
        !vp_read_at(tail->fd, tail->offset, vp_buffer_room(&tail->unread, count), count))
        return false;
    tail->unread.count += count;
    move_to(tail, tail->offset + count);
    return true;
}
