#include "record/output.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "base/trust.h"

static const char elsewhere[] = "name a file in a writable folder";

/* -1 if the path is that of a file. */
static int descriptor_named(const char *path)
{
    static const char *const folders[] = {"/dev/fd/", "/proc/self/fd/"};
    uint64_t number;
    for (size_t i = 0; i < VP_COUNT(folders); i++)
        if (vp_starts_with(path, folders[i]) &&
            vp_parse_number(path + strlen(folders[i]), 0, INT32_MAX, &number))
            return (int)number;
    if (strcmp(path, "-") == 0 || strcmp(path, "/dev/stdout") == 0)
        return STDOUT_FILENO;
    return strcmp(path, "/dev/stderr") == 0 ? STDERR_FILENO : -1;
}

static bool cannot_create(const struct vp_output *output, struct vp_err *err)
{
    return vp_fail_errno(err, elsewhere, "cannot create %s", output->path);
}

static bool keep_old(const struct vp_output *output, int folder, struct vp_err *err)
{
    char old[PATH_MAX]; /* not allocated: to run out of memory now would leave the draft behind */
    snprintf(old, sizeof old, "%s.old", output->name);
    return !output->style.keeps_old || renameat(folder, output->name, folder, old) == 0 || errno == ENOENT ||
           vp_fail_errno(err, elsewhere, "cannot keep %s as %s.old", output->path, output->path);
}

static int create(const struct vp_output *output, int folder, const char *name)
{
    return openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, output->style.mode);
}

/* Where the file system allows, a draft has no name yet, so that not even a crash leaves it behind. */
static bool open_draft(struct vp_output *output, int *folder, struct vp_err *err)
{
    output->draft = vp_format(".virtprof-%d-%" PRIx64, getpid(), vp_now());
    output->folder = vp_fd_move(folder);
    output->fd = openat(output->folder, ".", O_WRONLY | O_TMPFILE | O_CLOEXEC, output->style.mode);
    if (output->fd < 0)
        output->fd = create(output, output->folder, output->draft);
    return output->fd >= 0 || cannot_create(output, err);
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
    if (output->style.whole)
        return open_draft(output, &folder, err);
    if (!keep_old(output, folder, err))
        return false;
    if (!output->style.keeps_old)
        unlinkat(folder, output->name, 0);
    output->fd = create(output, folder, output->name);
    return output->fd >= 0 || cannot_create(output, err);
}

bool vp_output_open(struct vp_output *output, const char *path, struct vp_output_style style,
                    struct vp_err *err)
{
    *output = (struct vp_output){.fd = -1, .path = path, .style = style};
    int named = descriptor_named(path);
    bool ok = named < 0 ? open_path(output, err)
                        : (output->fd = fcntl(named, F_DUPFD_CLOEXEC, 0)) >= 0 || cannot_create(output, err);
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

bool vp_output_close(struct vp_output *output, struct vp_err *err)
{
    if (output->fd < 0)
        return true;
    bool written = (!output->stream || (fflush(output->stream) == 0 && !ferror(output->stream))) &&
                   (!output->style.durable || fdatasync(output->fd) == 0 || errno == EINVAL /* a pipe */) &&
                   (!output->draft || name_draft(output)) && close_file(output);
    bool ok =
        written || vp_fail_errno(err, "free some space, or write elsewhere", "cannot write %s", output->path);
    if (ok && output->draft)
        ok = keep_old(output, output->folder, err) &&
             (renameat(output->folder, output->draft, output->folder, output->name) == 0 ||
              cannot_create(output, err));
    vp_output_drop(output);
    return ok;
}

void vp_output_drop(struct vp_output *output)
{
    close_file(output);
    if (!output->draft)
        return;
    unlinkat(output->folder, output->draft, 0);
    close(output->folder);
    free(output->draft);
    output->draft = NULL;
}
