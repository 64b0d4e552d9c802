#include "daemon/syncs.h"

#include <aio.h>
#include <fcntl.h>

#include "base/file.h"

/* Each holds a descriptor, so with a disk that is this far behind we do wait. */
enum { MAX_PENDING = 128 };

struct vp_sync {
    struct aiocb request;
    char *path;
};

static void report(const struct vp_syncs *syncs, const char *path, int error)
{
    if (error == 0 || error == EINVAL) /* some file systems have no fsync for folders */
        return;
    ++*syncs->failures;
    syncs->say("cannot sync %s to the disk: %s; its newest samples may be lost", path, strerror(error));
}

/* Waits until no more than `left` are pending. */
static void collect(struct vp_syncs *syncs, size_t left)
{
    size_t kept = 0;
    for (size_t i = 0; i < syncs->pending.count; i++) {
        struct vp_sync *sync = syncs->pending.at[i];
        while (syncs->pending.count - i > left && aio_error(&sync->request) == EINPROGRESS)
            aio_suspend(&(const struct aiocb *){&sync->request}, 1, NULL);
        int error = aio_error(&sync->request);
        if (error == EINPROGRESS) {
            syncs->pending.at[kept++] = sync;
            continue;
        }
        aio_return(&sync->request);
        report(syncs, sync->path, error);
        close(sync->request.aio_fildes);
        free(sync->path);
        free(sync);
    }
    syncs->pending.count = kept;
}

void vp_syncs_start(struct vp_syncs *syncs, int fd, const char *path)
{
    struct vp_sync *sync = vp_new(struct vp_sync);
    sync->request.aio_fildes = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    sync->request.aio_sigevent.sigev_notify = SIGEV_NONE;
    if (aio_fsync(O_SYNC, &sync->request) == 0) {
        sync->path = vp_strdup(path);
        vp_vec_push(&syncs->pending, sync);
        return;
    }
    /* There is no descriptor or no thread to be had. */
    report(syncs, path, fsync(fd) == 0 ? 0 : errno);
    vp_fd_drop(&sync->request.aio_fildes);
    free(sync);
}

void vp_syncs_collect(struct vp_syncs *syncs)
{
    collect(syncs, MAX_PENDING);
}

void vp_syncs_finish(struct vp_syncs *syncs)
{
    collect(syncs, 0);
    vp_vec_free(&syncs->pending);
}
