#include "base/trust.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include "base/file.h"
#include "base/text.h"

enum { MAX_LINKS = 40, PARENT_MODE = 0755 };

bool vp_sudo_user(uid_t *user)
{
    const char *text = getenv("SUDO_UID");
    uint64_t number;
    if (!text || !vp_parse_number(text, 0, UINT32_MAX - 1, &number))
        return false;
    *user = (uid_t)number;
    return true;
}

bool vp_user_is_trusted(uid_t user)
{
    uid_t sudo;
    return user == 0 || user == geteuid() || (vp_sudo_user(&sudo) && user == sudo);
}

static int walk(int from, const char *path, mode_t make, unsigned *links);

/* The link is judged and read through one descriptor, so that it cannot be swapped in between. */
// NOLINTNEXTLINE(misc-no-recursion): MAX_LINKS bounds it
static int step(int folder, const char *name, unsigned *links)
{
    if (geteuid() != 0)
        return openat(folder, name, O_PATH | O_CLOEXEC);
    /* Only O_DIRECTORY sets off an automount. */
    VP_CLOSED int entry = openat(folder, name, O_PATH | O_NOFOLLOW | O_DIRECTORY | O_CLOEXEC);
    if (entry < 0)
        entry = openat(folder, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;
    if (entry < 0 || fstat(entry, &status) != 0)
        return -1;
    if (!S_ISLNK(status.st_mode))
        return vp_fd_move(&entry);
    errno = ELOOP;
    if (!vp_user_is_trusted(status.st_uid) || ++*links > MAX_LINKS)
        return -1;
    struct statfs system;
    if (fstatfs(entry, &system) == 0 &&
        system.f_type == PROC_SUPER_MAGIC) /* its text is not where it leads */
        return openat(folder, name, O_PATH | O_CLOEXEC);
    VP_FREED char *target = vp_alloc(PATH_MAX + 1, 1);
    return readlinkat(entry, "", target, PATH_MAX) < 0 ? -1 : walk(folder, target, 0, links);
}

/* Makes the folders that are missing, the last with the mode `make`, unless that is 0. */
// NOLINTNEXTLINE(misc-no-recursion)
static int walk(int from, const char *path, mode_t make, unsigned *links)
{
    VP_FREED char *parts = vp_strdup(path);
    char *rest = NULL;
    int at = openat(from, path[0] == '/' ? "/" : path[0] ? "." : "", O_PATH | O_CLOEXEC);
    for (char *part = strtok_r(parts, "/", &rest); part && at >= 0; part = strtok_r(NULL, "/", &rest)) {
        VP_CLOSED int folder = at;
        at = step(folder, part, links);
        if (at < 0 && errno == ENOENT && make &&
            (mkdirat(folder, part, rest[strspn(rest, "/")] ? PARENT_MODE : make) == 0 || errno == EEXIST))
            at = step(folder, part, links);
    }
    return at;
}

int vp_open_trusted(const char *path)
{
    return walk(AT_FDCWD, path, 0, &(unsigned){0});
}

int vp_open_parent(const char *path, const char **name)
{
    const char *slash = strrchr(path, '/');
    *name = !slash ? path : slash[1] ? slash + 1 : ".";
    VP_FREED char *folder = slash ? vp_format("%.*s", (int)(slash + 1 - path), path) : vp_strdup(".");
    return vp_open_trusted(folder);
}

int vp_make_folder(const char *path, mode_t mode)
{
    VP_CLOSED int entry = walk(AT_FDCWD, path, mode, &(unsigned){0});
    return entry < 0 ? -1 : openat(entry, ".", O_PATH | O_DIRECTORY | O_CLOEXEC);
}

int vp_open_in_place(const char *path, int flags, mode_t mode)
{
    const char *name;
    VP_CLOSED int folder = vp_open_parent(path, &name);
    flags |= O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
    VP_CLOSED int fd = folder < 0 ? -1 : openat(folder, name, flags & ~O_TRUNC, mode);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) != 0)
        return -1;
    errno = S_ISREG(status.st_mode) ? ELOOP : EINVAL;
    if (!S_ISREG(status.st_mode) || status.st_nlink > 1 || ((flags & O_TRUNC) && ftruncate(fd, 0) != 0))
        return -1;
    return vp_fd_move(&fd);
}
