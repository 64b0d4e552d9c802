#include "record/output.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

#include "base/file.h"

bool vp_output_create(struct vp_output *output, const char *path, struct vp_err *err)
{
    static const char remedy[] = "name a file in a writable folder with -o";
    *output = (struct vp_output){-1, path};
    struct stat status;
    if (strcmp(path, "-") == 0 || strcmp(path, "/dev/stdout") == 0) {
        if (isatty(STDOUT_FILENO))
            return vp_fail(err, VP_E_USAGE, remedy, "a profile cannot be written to a terminal");
        output->fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
    } else if (stat(path, &status) == 0 && S_ISDIR(status.st_mode)) {
        errno = EISDIR;
    } else if (lstat(path, &status) == 0 && (S_ISCHR(status.st_mode) || S_ISFIFO(status.st_mode))) {
        output->fd = open(path, O_WRONLY | O_NOFOLLOW | O_NOCTTY | O_CLOEXEC);
    } else if (lstat(path, &status) == 0 && !S_ISREG(status.st_mode) && !S_ISLNK(status.st_mode)) {
        return vp_fail(err, VP_E_USAGE, remedy, "%s is a disk or a socket", path);
    } else {
        VP_FREED char *old = vp_format("%s.old", path);
        if (rename(path, old) != 0 && errno != ENOENT)
            return vp_fail_errno(err, remedy, "cannot keep %s as %s", path, old);
        output->fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    }
    return output->fd >= 0 || vp_fail_errno(err, remedy, "cannot create %s", path);
}

bool vp_output_close(struct vp_output *output, struct vp_err *err)
{
    int fd = vp_fd_move(&output->fd);
    if (fd < 0)
        return true;
    bool synced = fdatasync(fd) == 0 || errno == EINVAL; /* a pipe */
    return (close(fd) == 0 && synced) ||
           vp_fail_errno(err, "free some space, or use -o", "cannot finish %s", output->path);
}
