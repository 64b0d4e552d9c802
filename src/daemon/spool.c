#include "daemon/spool.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>

#include "base/clock.h"
#include "base/file.h"

#define UNPUBLISHED ".new"
#define REMEDY "free some space, or give another --dir"
#define STAMP_SHAPE "-00000000T000000Z.data"

/* 0 if that is not a window's name. */
static uint64_t number_of(const char *name)
{
    size_t digits = strspn(name, "0123456789");
    if (digits < 8 || digits > 18 || strlen(name + digits) != strlen(STAMP_SHAPE))
        return 0;
    for (const char *own = name + digits, *shape = STAMP_SHAPE; *shape; own++, shape++)
        if (*shape == '0' ? *own < '0' || *own > '9' : *own != *shape)
            return 0;
    return strtoull(name, NULL, 10);
}

void vp_spool_list(const char *folder, uint64_t after, vp_spool_files *out)
{
    DIR *entries = opendir(folder);
    if (!entries)
        vp_end_if_out_of_memory();
    int64_t boot = (int64_t)(vp_clock(CLOCK_REALTIME) - vp_clock(CLOCK_BOOTTIME));
    for (const struct dirent *entry; entries && (entry = readdir(entries));) {
        uint64_t number = number_of(entry->d_name);
        struct stat status;
        if (number <= after || fstatat(dirfd(entries), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0 ||
            !S_ISREG(status.st_mode))
            continue;
        int64_t modified = (int64_t)((uint64_t)status.st_mtim.tv_sec * VP_SECOND) + status.st_mtim.tv_nsec;
        vp_vec_push(out, (struct vp_spool_file){number, (uint64_t)status.st_size,
                                                VP_MIN(modified - boot, (int64_t)vp_clock(CLOCK_BOOTTIME)),
                                                .path = vp_format("%s/%s", folder, entry->d_name)});
    }
    if (entries)
        closedir(entries);
    vp_vec_sort(out, vp_compare_leading_key);
}

void vp_spool_files_free(vp_spool_files *files)
{
    VP_EACH (file, files)
        free(file->path);
    vp_vec_free(files);
}

/* The lock file keeps the last number, which must not come again even if every window is deleted. It is of
 * one size, so that a full disk does not stop its update. */
static bool save_number(const struct vp_spool *spool)
{
    char text[24];
    int length = snprintf(text, sizeof text, "%020" PRIu64 "\n", spool->last_number);
    return pwrite(spool->lock.file, text, (size_t)length, 0) == length;
}

static const char *name_of(const struct vp_spool_file *file)
{
    return strrchr(file->path, '/') + 1;
}

/* Drops the closed windows that are no longer there, and any with the path `open`. */
static void forget_closed(struct vp_spool *spool, const char *open)
{
    size_t kept = 0;
    spool->closed_bytes = 0;
    VP_EACH (file, &spool->closed) {
        if (open ? strcmp(file->path, open) == 0 : access(file->path, F_OK) != 0) {
            free(file->path);
            continue;
        }
        spool->closed_bytes += file->size;
        spool->closed.at[kept++] = *file;
    }
    spool->closed.count = kept;
}

bool vp_spool_retake(struct vp_spool *spool, struct vp_err *err)
{
    bool is_new = !vp_is_file_at(spool->lock.folder, spool->folder);
    VP_CLOSED int former = fcntl(spool->lock.folder, F_DUPFD_CLOEXEC, 0);
    if (!vp_lock_take(&spool->lock, spool->folder, err))
        return false;
    if (is_new) {
        if (former >= 0) /* if it was moved, the open windows went with it */
            vp_syncs_start(&spool->syncs, former, "the former folder");
        VP_CLOSED int parent = openat(spool->lock.folder, "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (parent >= 0) /* we may have just made the folder */
            vp_syncs_start(&spool->syncs, parent, spool->folder);
        vp_spool_files_free(&spool->closed);
        vp_spool_list(spool->folder, 0, &spool->closed);
    }
    forget_closed(spool, NULL);
    char text[24] = "";
    uint64_t saved = pread(spool->lock.file, text, sizeof text - 1, 0) > 0 ? strtoull(text, NULL, 10) : 0;
    spool->last_number = VP_MAX(spool->last_number, saved % UINT64_C(100000000000000000));
    VP_EACH (file, &spool->closed)
        spool->last_number = VP_MAX(spool->last_number, file->number);
    save_number(spool);
    return true;
}

bool vp_spool_open(struct vp_spool *spool, const char *folder, struct vp_err *err)
{
    spool->folder = vp_strdup(folder);
    return vp_spool_retake(spool, err);
}

void vp_spool_close(struct vp_spool *spool)
{
    vp_syncs_finish(&spool->syncs);
    vp_lock_drop(&spool->lock);
    vp_spool_files_free(&spool->closed);
    free(spool->folder);
}

int vp_spool_create(struct vp_spool *spool, struct vp_err *err)
{
    int folder = spool->lock.folder;
    unlinkat(folder, UNPUBLISHED, 0);
    VP_CLOSED int fd = openat(folder, UNPUBLISHED, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0)
        return vp_fd_move(&fd);
    errno = folder < 0 ? ENOLCK : errno;
    vp_err_set_errno(err, REMEDY, "cannot create a file in %s", spool->folder);
    return -1;
}

static bool give_name(const struct vp_spool *spool, const struct vp_spool_file *file, struct vp_err *err)
{
    return renameat(spool->lock.folder, UNPUBLISHED, spool->lock.folder, name_of(file)) == 0 ||
           vp_fail_errno(err, REMEDY, "cannot create %s", file->path);
}

bool vp_spool_publish(struct vp_spool *spool, uint64_t realtime, struct vp_spool_file *out,
                      struct vp_err *err)
{
    char stamp[32];
    struct tm parts = {0};
    gmtime_r(&(time_t){(time_t)(realtime / VP_SECOND)}, &parts);
    strftime(stamp, sizeof stamp, "%Y%m%dT%H%M%SZ", &parts);
    uint64_t number = spool->last_number + 1;
    struct vp_spool_file file = {number,
                                 .path = vp_format("%s/%08" PRIu64 "-%s.data", spool->folder, number, stamp)};
    if (!give_name(spool, &file, err)) {
        free(file.path);
        return false;
    }
    *out = file;
    spool->last_number = number;
    save_number(spool);
    return true;
}

bool vp_spool_has_lost(const struct vp_spool_file *file, int fd)
{
    struct stat status;
    return (fstat(fd, &status) == 0 && status.st_nlink == 0) ||
           (!vp_is_file_at(fd, file->path) && access(file->path, F_OK) == 0);
}

bool vp_spool_put_back(struct vp_spool *spool, const struct vp_spool_file *file, int fd, struct vp_err *err)
{
    forget_closed(spool, file->path);
    if (!vp_spool_has_lost(file, fd))
        return true;
    VP_CLOSED int copy = vp_spool_create(spool, err);
    if (copy < 0)
        return false;
    if (!vp_copy_range(copy, fd, 0, (uint64_t)lseek(fd, 0, SEEK_CUR)))
        return vp_fail_errno(err, REMEDY, "cannot write %s anew", file->path);
    return give_name(spool, file, err) &&
           (dup3(copy, fd, O_CLOEXEC) >= 0 || vp_fail_errno(err, NULL, "cannot write %s anew", file->path));
}

void vp_spool_retire(struct vp_spool *spool, struct vp_spool_file file, int fd)
{
    struct stat status;
    bool is_here = fstat(fd, &status) == 0 && vp_is_file_in(fd, spool->lock.folder, name_of(&file), 0);
    vp_syncs_start(&spool->syncs, fd, file.path);
    if (is_here)
        vp_syncs_start(&spool->syncs, spool->lock.folder, spool->folder);
    flock(fd, LOCK_UN); /* the sync still has the file open */
    close(fd);
    if (!is_here) {
        free(file.path);
        return;
    }
    file.size = (uint64_t)status.st_size;
    file.closed = (int64_t)vp_clock(CLOCK_BOOTTIME);
    vp_vec_push(&spool->closed, file);
    spool->closed_bytes += file.size;
}

int vp_spool_reopen(const struct vp_spool *spool, const struct vp_spool_file *file)
{
    VP_CLOSED int fd =
        openat(spool->lock.folder, name_of(file), O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    struct stat status;
    bool same = fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
                (uint64_t)status.st_size == file->size;
    return same ? vp_fd_move(&fd) : -1;
}

void vp_spool_trim(struct vp_spool *spool, uint64_t max_bytes, uint64_t max_age)
{
    int64_t oldest = (int64_t)vp_clock(CLOCK_BOOTTIME) - (int64_t)max_age;
    size_t count = 0;
    VP_EACH (file, &spool->closed) {
        if (spool->closed_bytes <= max_bytes && file->closed >= oldest)
            break;
        unlinkat(spool->lock.folder, name_of(file), 0);
        free(file->path);
        spool->closed_bytes -= file->size;
        count++;
    }
    spool->closed.count -= count;
    if (count > 0)
        memmove(spool->closed.at, spool->closed.at + count, spool->closed.count * sizeof *spool->closed.at);
}
