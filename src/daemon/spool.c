#include "daemon/spool.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "base/trust.h"

#define UNPUBLISHED ".new"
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
                                                vp_format("%s/%s", folder, entry->d_name)});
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
    return pwrite(spool->lock, text, (size_t)length, 0) == length;
}

bool vp_spool_open(struct vp_spool *spool, const char *folder, struct vp_err *err)
{
    static const char remedy[] = "name a writable folder with --dir";
    *spool = (struct vp_spool){.folder = vp_strdup(folder), .lock = -1};
    VP_CLOSED int made = vp_make_folder(folder, 0700);
    struct stat status;
    if (made < 0 || fstat(made, &status) != 0)
        return vp_fail_errno(err, remedy, "cannot create %s", folder);
    /* Its owner could swap it for a link while we write and delete in it. */
    if (geteuid() == 0 && !vp_user_is_trusted(status.st_uid))
        return vp_fail(err, VP_E_DENIED, "give it to root, or name another with --dir",
                       "%s is another user's folder", folder);
    VP_FREED char *path = vp_format("%s/" VP_SPOOL_LOCK, folder);
    spool->lock = vp_open_in_place(path, O_RDWR, 0600);
    if (spool->lock < 0)
        return vp_fail_errno(err, remedy, "cannot create %s", path);
    /* This kind of lock is not handed down to children, and names its holder. */
    struct flock lock = {.l_type = F_WRLCK};
    if (fcntl(spool->lock, F_SETLK, &lock) != 0) {
        if (fcntl(spool->lock, F_GETLK, &lock) != 0)
            return vp_fail_errno(err, remedy, "cannot lock %s", path);
        return vp_fail(err, VP_E_SYSTEM, "stop it, or give another --dir",
                       "another daemon (process %d) is already recording into %s", (int)lock.l_pid, folder);
    }
    char text[24] = "";
    if (pread(spool->lock, text, sizeof text - 1, 0) > 0)
        spool->last_number = strtoull(text, NULL, 10) % UINT64_C(100000000000000000);
    vp_spool_list(folder, 0, &spool->closed);
    VP_EACH (file, &spool->closed) {
        spool->closed_bytes += file->size;
        spool->last_number = VP_MAX(spool->last_number, file->number);
    }
    save_number(spool);
    return true;
}

void vp_spool_close(struct vp_spool *spool)
{
    vp_fd_drop(&spool->lock);
    vp_spool_files_free(&spool->closed);
    free(spool->folder);
}

int vp_spool_create(struct vp_spool *spool, struct vp_err *err)
{
    VP_FREED char *path = vp_format("%s/" UNPUBLISHED, spool->folder);
    unlink(path);
    VP_CLOSED int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0)
        return vp_fd_move(&fd);
    vp_err_set_errno(err, "free some space, or give another --dir", "cannot create a file in %s",
                     spool->folder);
    return -1;
}

bool vp_spool_publish(struct vp_spool *spool, uint64_t realtime, struct vp_spool_file *out,
                      struct vp_err *err)
{
    char stamp[32];
    struct tm parts = {0};
    gmtime_r(&(time_t){(time_t)(realtime / VP_SECOND)}, &parts);
    strftime(stamp, sizeof stamp, "%Y%m%dT%H%M%SZ", &parts);
    VP_FREED char *from = vp_format("%s/" UNPUBLISHED, spool->folder);
    VP_FREED char *to = vp_format("%s/%08" PRIu64 "-%s.data", spool->folder, spool->last_number + 1, stamp);
    if (rename(from, to) != 0)
        return vp_fail_errno(err, "free some space, or give another --dir", "cannot create %s", to);
    *out = (struct vp_spool_file){.number = ++spool->last_number, .path = vp_strdup(to)};
    save_number(spool);
    return true;
}

void vp_spool_retire(struct vp_spool *spool, struct vp_spool_file file, int fd)
{
    struct stat status;
    file.size = fstat(fd, &status) == 0 ? (uint64_t)status.st_size : 0;
    file.closed = (int64_t)vp_clock(CLOCK_BOOTTIME);
    /* To wait for the disk would stall the sampling. */
    sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE);
    flock(fd, LOCK_UN); /* a child that was just forked may still have the descriptor */
    close(fd);
    vp_vec_push(&spool->closed, file);
    spool->closed_bytes += file.size;
}

void vp_spool_trim(struct vp_spool *spool, uint64_t max_bytes, uint64_t max_age)
{
    int64_t oldest = (int64_t)vp_clock(CLOCK_BOOTTIME) - (int64_t)max_age;
    size_t count = 0;
    VP_EACH (file, &spool->closed) {
        if (spool->closed_bytes <= max_bytes && file->closed >= oldest)
            break;
        unlink(file->path);
        free(file->path);
        spool->closed_bytes -= file->size;
        count++;
    }
    spool->closed.count -= count;
    if (count > 0)
        memmove(spool->closed.at, spool->closed.at + count, spool->closed.count * sizeof *spool->closed.at);
}
