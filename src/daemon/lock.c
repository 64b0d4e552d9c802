#include "daemon/lock.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <zlib.h>

#include "base/file.h"
#include "base/trust.h"

#define REMEDY "name a writable folder with --dir"

static bool refuse(const char *folder, pid_t holder, struct vp_err *err)
{
    return vp_fail(err, VP_E_SYSTEM, "stop it, or give another --dir",
                   "another daemon (process %d) is already recording into %s", (int)holder, folder);
}

/* The root is part of the name, since containers may share a network but not their files. */
static struct sockaddr_un address_for(const char *folder)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct stat root = {0};
    stat("/", &root);
    VP_FREED char *real = vp_real_path(folder);
    const char *path = real ? real : folder;
    size_t length = strlen(path);
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "virtprof %" PRIx64 " %" PRIx64 " %08lx %s",
             (uint64_t)root.st_dev, (uint64_t)root.st_ino, crc32(0, (const Bytef *)path, (uInt)length),
             path + length - VP_MIN(length, 50u));
    return address;
}

/* Anyone may take an abstract name, so its holder counts only if it is a live process of a trusted user. */
static bool take_name(struct vp_lock *lock, const char *folder, struct vp_err *err)
{
    struct sockaddr_un address = address_for(folder);
    VP_CLOSED int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (bind(fd, (struct sockaddr *)&address, sizeof address) == 0 && listen(fd, SOMAXCONN) == 0) {
        vp_fd_drop(&lock->socket);
        lock->socket = vp_fd_move(&fd);
        return true;
    }
    struct ucred holder;
    return connect(fd, (struct sockaddr *)&address, sizeof address) != 0 ||
           getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &holder, &(socklen_t){sizeof holder}) != 0 ||
           holder.pid == 0 || holder.pid == getpid() || !vp_user_is_trusted(holder.uid) ||
           (kill(holder.pid, 0) != 0 && errno == ESRCH) || refuse(folder, holder.pid, err);
}

/* This kind of lock is not handed down to children, and names its holder. */
static bool lock_file(int fd, const char *folder, struct vp_err *err)
{
    struct flock whole = {.l_type = F_WRLCK};
    if (fcntl(fd, F_SETLK, &whole) == 0)
        return true;
    return fcntl(fd, F_GETLK, &whole) == 0 ? refuse(folder, whole.l_pid, err)
                                           : vp_fail_errno(err, REMEDY, "cannot lock %s", folder);
}

static bool take(struct vp_lock *lock, const char *folder, struct vp_err *err)
{
    VP_CLOSED int made = vp_make_folder(folder, 0700);
    VP_CLOSED int opened = made < 0 ? -1 : openat(made, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct stat status;
    if (opened < 0 || fstat(opened, &status) != 0)
        return vp_fail_errno(err, REMEDY, "cannot create %s", folder);
    /* Its owner could swap it for a link while we write and delete in it. */
    if (geteuid() == 0 && !vp_user_is_trusted(status.st_uid))
        return vp_fail(err, VP_E_DENIED, "give it to root, or name another with --dir",
                       "%s is another user's folder", folder);
    if (!take_name(lock, folder, err))
        return false;
    VP_FREED char *path = vp_format("%s/" VP_LOCK_FILE, folder);
    /* To open and close the same file again would release its lock. */
    if (!vp_is_file_at(lock->file, path)) {
        VP_CLOSED int file = vp_open_in_place(path, O_RDWR, 0600);
        if (file < 0)
            return vp_fail_errno(err, REMEDY, "cannot create %s", path);
        if (!lock_file(file, folder, err))
            return false;
        vp_fd_drop(&lock->file);
        lock->file = vp_fd_move(&file);
    }
    vp_fd_drop(&lock->folder);
    lock->folder = vp_fd_move(&opened);
    return true;
}

bool vp_lock_take(struct vp_lock *lock, const char *folder, struct vp_err *err)
{
    bool taken = take(lock, folder, err);
    if (!taken && vp_is_file_at(lock->folder, folder))
        vp_fd_drop(&lock->folder);
    return taken;
}

bool vp_lock_holds(const struct vp_lock *lock, const char *folder)
{
    /* Those who asked have their answer. Left in the queue, they would fill it. */
    for (int asker, left = SOMAXCONN; left-- > 0 && (asker = accept(lock->socket, NULL, NULL)) >= 0;)
        close(asker);
    VP_FREED char *path = vp_format("%s/" VP_LOCK_FILE, folder);
    return vp_is_file_at(lock->folder, folder) && vp_is_file_at(lock->file, path);
}

void vp_lock_drop(struct vp_lock *lock)
{
    vp_fd_drop(&lock->socket);
    vp_fd_drop(&lock->file);
    vp_fd_drop(&lock->folder);
}
