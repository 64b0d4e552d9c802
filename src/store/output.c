#include "store/output.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "base/trust.h"
#include "store/collision.h"

static const char elsewhere[] = "name a file in a writable folder";

/* Names are not allocated: to run out of memory while they are in use would leave the draft behind. */
typedef char file_name[NAME_MAX + 8];

static const char *old_name(file_name out, const char *name)
{
    snprintf(out, sizeof(file_name), "%s.old", name);
    return out;
}

/* That of a growing file is the same for every process, so that they meet at its lock. */
static const char *draft_name(file_name out, const char *name, size_t length)
{
    snprintf(out, sizeof(file_name), ".%.*s.virtprof-draft", (int)VP_MIN(length, (size_t)230), name);
    return out;
}

static bool cannot_create(const struct vp_output *output, struct vp_err *err)
{
    return vp_fail_errno(err, elsewhere, "cannot create %s", output->path);
}

static bool cannot_write(const struct vp_output *output, struct vp_err *err)
{
    return vp_fail_errno(err, "free some space, or write elsewhere", "cannot write %s", output->path);
}

static bool cannot_keep(const struct vp_output *output, struct vp_err *err)
{
    return vp_fail_errno(err, elsewhere, "cannot keep %s as %s.old", output->path, output->path);
}

static bool in_use(const char *path, const char *suffix, struct vp_err *err)
{
    return vp_fail(err, VP_E_SYSTEM, "wait for it to end, or give the output another name",
                   "another virtprof is writing to %s%s", path, suffix);
}

static bool has_writer(int folder, const char *name)
{
    struct stat status;
    VP_CLOSED int fd = vp_reopen_if_regular(openat(folder, name, O_PATH | O_CLOEXEC), &status);
    return fd >= 0 && vp_has_writer(fd);
}

static bool draft_has_writer(int folder, const char *name, size_t length)
{
    file_name draft;
    return has_writer(folder, draft_name(draft, name, length));
}

/* The draft comes first, as it may take the name meanwhile. */
static bool is_taken(int folder, const char *name)
{
    return draft_has_writer(folder, name, strlen(name)) || has_writer(folder, name);
}

static bool check_free(int folder, const char *name, const char *path, bool keeps_old, struct vp_err *err)
{
    file_name old;
    if (is_taken(folder, name) ||
        (vp_ends_with(name, ".old") && draft_has_writer(folder, name, strlen(name) - strlen(".old"))))
        return in_use(path, "", err);
    return !keeps_old || !is_taken(folder, old_name(old, name)) || in_use(path, ".old", err);
}

bool vp_output_check(const char *path, bool keeps_old, struct vp_err *err)
{
    const char *name;
    VP_CLOSED int folder = vp_descriptor_named(path) < 0 ? vp_open_parent(path, &name) : -1;
    return vp_spares_inputs(path, keeps_old, err) &&
           (folder < 0 || check_free(folder, name, path, keeps_old, err));
}

/* What a rename to or from that name would fail with, as far as can be told beforehand; or 0. */
static int rename_error(int folder, const char *name)
{
    struct stat file, parent;
    if (fstatat(folder, name, &file, AT_SYMLINK_NOFOLLOW) != 0)
        return errno == ENOENT ? 0 : errno;
    bool sticky = fstat(folder, &parent) == 0 && (parent.st_mode & S_ISVTX);
    uid_t user = geteuid();
    return S_ISDIR(file.st_mode)                                                 ? EISDIR
           : sticky && user != 0 && user != file.st_uid && user != parent.st_uid ? EPERM
                                                                                 : 0;
}

static int create_draft(const struct vp_output *output)
{
    return openat(output->folder, output->draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, output->style.mode);
}

/* Where the file system allows, this draft has no name yet, so that not even a crash leaves it behind. */
static bool open_whole(struct vp_output *output, struct vp_err *err)
{
    output->fd = openat(output->folder, ".", O_WRONLY | O_TMPFILE | O_CLOEXEC, output->style.mode);
    if (output->fd < 0)
        output->fd = create_draft(output);
    return output->fd >= 0 || cannot_create(output, err);
}

/* Removes the draft of a process that was killed. Only the holder of a draft's lock may remove it. */
static bool clear_draft(const struct vp_output *output)
{
    struct stat status;
    if (fstatat(output->folder, output->draft, &status, AT_SYMLINK_NOFOLLOW) != 0)
        return true;
    VP_CLOSED int fd = S_ISREG(status.st_mode) ? openat(output->folder, output->draft,
                                                        O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)
                                               : -1;
    if (fd >= 0 && (!vp_lock_as_writer(fd, 0, 0) ||
                    !vp_is_file_in(fd, output->folder, output->draft, AT_SYMLINK_NOFOLLOW)))
        return false;
    unlinkat(output->folder, output->draft, 0);
    return true;
}

static bool open_growing(struct vp_output *output, struct vp_err *err)
{
    if (!clear_draft(output))
        return in_use(output->path, "", err);
    output->fd = create_draft(output);
    if (output->fd < 0)
        return errno == EEXIST && has_writer(output->folder, output->draft) ? in_use(output->path, "", err)
                                                                            : cannot_create(output, err);
    if (!vp_lock_as_writer(output->fd, 0, 0) ||
        !vp_is_file_in(output->fd, output->folder, output->draft, AT_SYMLINK_NOFOLLOW))
        return in_use(output->path, "", err);
    /* The lock outlasts the closing of `fd`, until the file has its name. */
    if ((output->lock = fcntl(output->fd, F_DUPFD_CLOEXEC, 0)) < 0) {
        unlinkat(output->folder, output->draft, 0);
        return cannot_create(output, err);
    }
    if (has_writer(output->folder, output->name))
        return in_use(output->path, "", err);
    if (fstatat(output->folder, output->name, &(struct stat){0}, AT_SYMLINK_NOFOLLOW) == 0)
        return true;
    output->has_name = renameat(output->folder, output->draft, output->folder, output->name) == 0;
    return output->has_name || cannot_create(output, err);
}

static bool open_special(struct vp_output *output, int entry, const struct stat *status, struct vp_err *err)
{
    if (S_ISFIFO(status->st_mode) && geteuid() == 0 && !vp_user_is_trusted(status->st_uid))
        return vp_fail(err, VP_E_DENIED, "remove it, or give another name", "%s is another user's pipe",
                       output->path);
    if (S_ISBLK(status->st_mode) || S_ISSOCK(status->st_mode))
        return vp_fail(err, VP_E_USAGE, elsewhere, "%s is a disk or a socket", output->path);
    VP_FREED char *link = vp_format("/proc/self/fd/%d", entry);
    output->fd = open(link, O_WRONLY | O_NOCTTY | O_CLOEXEC);
    return output->fd >= 0 || cannot_create(output, err);
}

/* Else the user could neither report on a recording nor open its page. The file stays root's where that
 * fails. */
static void give_to_sudo_user(const struct vp_output *output, const struct stat *displaced)
{
    uid_t user;
    struct stat folder;
    if (geteuid() != 0 || !vp_sudo_user(&user) || fstat(output->folder, &folder) != 0)
        return;
    if (folder.st_uid == user || ((folder.st_mode & S_IWOTH) && (!displaced || displaced->st_uid == user)))
        (void)!fchown(output->fd, user, (gid_t)-1);
}

static bool open_path(struct vp_output *output, struct vp_err *err)
{
    VP_CLOSED int folder = vp_open_parent(output->path, &output->name);
    if (folder < 0)
        return cannot_create(output, err);
    struct stat status;
    if (fstatat(folder, output->name, &status, 0) == 0 && S_ISDIR(status.st_mode)) {
        errno = EISDIR;
        return cannot_create(output, err);
    }
    VP_CLOSED int entry = openat(folder, output->name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    bool exists = entry >= 0 && fstat(entry, &status) == 0;
    if (!exists && (errno != ENOENT || !*output->name))
        return cannot_create(output, err);
    if (exists && !S_ISREG(status.st_mode) && !S_ISLNK(status.st_mode))
        return open_special(output, entry, &status, err);
    if (exists && S_ISREG(status.st_mode) && status.st_uid == geteuid() && status.st_nlink == 1 &&
        !output->style.keeps_old)
        output->style.mode = status.st_mode & 0777;
    file_name name;
    if (exists && (errno = rename_error(folder, output->name)))
        return cannot_create(output, err);
    if (exists && output->style.keeps_old && (errno = rename_error(folder, old_name(name, output->name))))
        return cannot_keep(output, err);
    output->draft = output->style.whole ? vp_format(".virtprof-%d-%" PRIx64, getpid(), vp_now())
                                        : vp_strdup(draft_name(name, output->name, strlen(output->name)));
    output->folder = vp_fd_move(&folder);
    if (!(output->style.whole ? open_whole : open_growing)(output, err))
        return false;
    give_to_sudo_user(output, exists ? &status : NULL);
    return true;
}

bool vp_output_open(struct vp_output *output, const char *path, struct vp_output_style style,
                    struct vp_err *err)
{
    *output = (struct vp_output){.fd = -1, .lock = -1, .path = path, .style = style};
    int named = vp_descriptor_named(path);
    bool ok =
        vp_output_check(path, style.keeps_old, err) &&
        (named < 0 ? open_path(output, err)
                   : (output->fd = fcntl(named, F_DUPFD_CLOEXEC, 0)) >= 0 || cannot_create(output, err));
    if (ok && style.binary && isatty(output->fd))
        ok = vp_fail(err, VP_E_USAGE, elsewhere, "this output cannot be written to a terminal");
    if (!ok)
        vp_output_drop(output);
    return ok;
}

bool vp_output_create(struct vp_output *output, const char *path, struct vp_err *err)
{
    return vp_output_open(output, path, (struct vp_output_style){VP_PROFILE_STYLE}, err);
}

FILE *vp_output_stream(struct vp_output *output)
{
    if (!output->stream)
        output->stream = vp_allocated(fdopen(output->fd, "w"));
    return output->stream;
}

static bool name_draft(const struct vp_output *output)
{
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", output->fd);
    struct stat status;
    return fstat(output->fd, &status) == 0 &&
           (status.st_nlink > 0 ||
            linkat(AT_FDCWD, link, output->folder, output->draft, AT_SYMLINK_FOLLOW) == 0);
}

static bool close_file(struct vp_output *output)
{
    int fd = vp_fd_move(&output->fd);
    FILE *stream = output->stream;
    output->stream = NULL;
    return stream ? fclose(stream) == 0 : fd < 0 || close(fd) == 0;
}

static bool flush(const struct vp_output *output)
{
    return !output->stream || (fflush(output->stream) == 0 && !ferror(output->stream));
}

static bool take_name(struct vp_output *output, struct vp_err *err)
{
    file_name old;
    int folder = output->folder;
    if (output->draft && !output->has_name) {
        if (output->style.whole &&
            !check_free(folder, output->name, output->path, output->style.keeps_old, err))
            return false;
        bool moved = output->style.keeps_old &&
                     renameat(folder, output->name, folder, old_name(old, output->name)) == 0;
        if (output->style.keeps_old && !moved && errno != ENOENT)
            return cannot_keep(output, err);
        if (renameat(folder, output->draft, folder, output->name) != 0) {
            cannot_create(output, err);
            if (moved)
                renameat(folder, old, folder, output->name);
            return false;
        }
    }
    return output->published = output->has_name = true;
}

bool vp_output_publish(struct vp_output *output, struct vp_err *err)
{
    return output->fd < 0 || output->published ||
           ((flush(output) || cannot_write(output, err)) && take_name(output, err));
}

bool vp_output_displaces(const struct vp_output *output)
{
    return output->draft && !output->has_name;
}

bool vp_output_close(struct vp_output *output, struct vp_err *err)
{
    if (output->fd < 0)
        return true;
    bool written = flush(output) &&
                   (!output->style.durable || fdatasync(output->fd) == 0 || errno == EINVAL /* a pipe */) &&
                   (!output->draft || !output->style.whole || name_draft(output)) && close_file(output);
    bool ok = (written || cannot_write(output, err)) && take_name(output, err);
    vp_output_drop(output);
    return ok;
}

void vp_output_drop(struct vp_output *output)
{
    close_file(output);
    if (!output->draft)
        return;
    const char *name = output->has_name ? output->name : output->draft;
    if (!output->published &&
        (output->style.whole || vp_is_file_in(output->lock, output->folder, name, AT_SYMLINK_NOFOLLOW)))
        unlinkat(output->folder, name, 0);
    vp_fd_drop(&output->lock);
    close(output->folder);
    free(output->draft);
    output->draft = NULL;
}
