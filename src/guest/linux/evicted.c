#include "guest/linux/evicted.h"

#include "base/clock.h"
#include "base/file.h"
#include "guest/linux/places.h"
#include "guest/linux/verify.h"

#define FIRST_RETRY VP_SECOND
#define LAST_RETRY (32 * VP_SECOND)

/* A copy that is older than the file may be from before it was rewritten, unless memory bears it out. */
static void answered(struct vp_wish *wish, const struct vp_disk_answer *answer, int fd)
{
    struct vp_evicted *evicted = (struct vp_evicted *)wish;
    VP_CLOSED int copy = fd;
    struct stat status;
    evicted->is_awaited = false;
    evicted->retry_period = VP_MAX(FIRST_RETRY, VP_MIN(2 * evicted->retry_period, LAST_RETRY));
    evicted->retry_at = vp_now() + evicted->retry_period;
    if (fd < 0 || fstat(fd, &status) != 0)
        return;
    struct vp_file_identity part = evicted->file;
    part.size = VP_MIN(part.size, (uint64_t)status.st_size);
    enum vp_likeness likeness = vp_compare_with_memory(evicted->kernel, &part, fd);
    if (likeness != VP_ALIKE && (likeness != VP_UNTOLD || answer->status != VP_DISK_COPIED))
        return;
    vp_fd_drop(&evicted->fd);
    evicted->fd = vp_fd_move(&copy);
    evicted->size = part.size;
    evicted->is_news = true;
}

struct vp_evicted vp_evicted_new(const struct vp_kernel *kernel, struct vp_wishes *wishes)
{
    return (struct vp_evicted){.wish.answered = answered, kernel, wishes, .fd = -1};
}

static bool has_other_end(const struct vp_evicted *evicted, uint64_t cache)
{
    uint8_t ours[64], theirs[sizeof ours];
    size_t count = (size_t)VP_MIN(evicted->size, sizeof ours);
    return vp_file_read_cached(evicted->kernel, cache, evicted->size - count, theirs, count) &&
           (!vp_read_at(evicted->fd, evicted->size - count, ours, count) || memcmp(ours, theirs, count) != 0);
}

bool vp_evicted_check(struct vp_evicted *evicted, const struct vp_file_identity *file)
{
    if (evicted->fd >= 0 && (!vp_is_same_inode(file, &evicted->file) || file->size < evicted->size ||
                             has_other_end(evicted, file->cache)))
        vp_fd_drop(&evicted->fd);
    bool is_news = evicted->is_news && evicted->fd >= 0;
    evicted->is_news = false;
    return is_news;
}

bool vp_evicted_read(struct vp_evicted *evicted, const struct vp_file_identity *file, uint64_t offset,
                     void *out, size_t count)
{
    struct vp_disk_request *request = &evicted->wish.request;
    if (evicted->fd >= 0 && offset + count <= evicted->size)
        return vp_read_at(evicted->fd, offset, out, count);
    if (!evicted->wishes || vp_now() < evicted->retry_at ||
        vp_inode_storage(evicted->kernel, file->inode, &request->place) != VP_STORED_ON_DISK)
        return false;
    request->action = VP_FROM_DISK;
    request->stamp = vp_stamp_of(file);
    evicted->file = *file;
    evicted->is_awaited = evicted->retry_period == 0;
    evicted->retry_at = UINT64_MAX;
    vp_wish_make(evicted->wishes, &evicted->wish, false);
    return false;
}

void vp_evicted_free(struct vp_evicted *evicted)
{
    if (evicted->wishes)
        vp_wish_withdraw(evicted->wishes, &evicted->wish);
    vp_fd_drop(&evicted->fd);
}
