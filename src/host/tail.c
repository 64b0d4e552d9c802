#include "host/tail.h"

#include <sys/inotify.h>

#include "base/clock.h"
#include "base/file.h"

enum { PIECE = 256 << 10 };

static void measure(struct vp_tail *tail)
{
    struct stat status = {0};
    fstat(tail->fd, &status);
    tail->written = vp_monotonic_of_file_time(status.st_mtim, vp_now());
    tail->inode = status.st_ino;
    tail->size = (uint64_t)status.st_size;
}

void vp_tail_open(struct vp_tail *tail, int fd, int notifier)
{
    vp_tail_close(tail, notifier);
    VP_FREED char *path = vp_format("/proc/self/fd/%d", fd);
    *tail = (struct vp_tail){fd, inotify_add_watch(notifier, path, IN_MODIFY | IN_MASK_CREATE),
                             .changed = true, .restarted = true};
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
    measure(tail);
    move_to(tail, tail->size);
}

void vp_tail_skip_hole(struct vp_tail *tail)
{
    if (tail->offset + PIECE > tail->size)
        return;
    off_t data = lseek(tail->fd, (off_t)tail->offset, SEEK_DATA);
    if (data > (off_t)tail->offset || (data < 0 && errno == ENXIO))
        move_to(tail, data < 0 ? tail->size : VP_MIN((uint64_t)data, tail->size));
}

static bool is_rewritten(const struct vp_tail *tail)
{
    uint8_t head[sizeof tail->head];
    size_t known = (size_t)VP_MIN(tail->offset, sizeof head);
    struct stat status;
    return fstat(tail->fd, &status) != 0 || (uint64_t)status.st_size < tail->size ||
           !vp_read_at(tail->fd, 0, head, known) || memcmp(head, tail->head, known) != 0;
}

bool vp_tail_read(struct vp_tail *tail)
{
    tail->changed = false;
    if (tail->fd < 0)
        return false;
    if (is_rewritten(tail)) {
        tail->offset = tail->size = tail->unread.count = 0;
        tail->restarted = true;
    }
    if (tail->offset == tail->size)
        measure(tail);
    size_t count = tail->size > tail->offset ? (size_t)VP_MIN(tail->size - tail->offset, (uint64_t)PIECE) : 0;
    tail->size = VP_MAX(tail->size, tail->offset);
    if (count == 0 || !vp_read_at(tail->fd, tail->offset, vp_buffer_room(&tail->unread, count), count))
        return false;
    tail->unread.count += count;
    move_to(tail, tail->offset + count);
    return true;
}
