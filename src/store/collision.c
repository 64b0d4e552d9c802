#include "store/collision.h"

#include <limits.h>

#include "base/file.h"
#include "base/text.h"

enum { MAX_LINKS = 40 };

struct identity {
    dev_t device;
    ino_t inode;
};

static VP_VEC(struct identity) inputs;

int vp_descriptor_named(const char *path)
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

static bool stat_output(const char *path, struct stat *out)
{
    int named = vp_descriptor_named(path);
    return (named < 0 ? stat(path, out) : fstat(named, out)) == 0;
}

static char *folder_of(const char *path)
{
    return vp_format("%.*s.", (int)(vp_base_name(path) - path), path);
}

/* For a file that is not there yet: where the links at the path lead, for the caller to free. */
static char *follow_links(const char *start)
{
    char *path = vp_strdup(start), target[PATH_MAX];
    ssize_t length;
    for (int i = 0; i < MAX_LINKS && (length = readlink(path, target, sizeof target)) > 0; i++) {
        VP_FREED char *link = path;
        path = vp_format("%.*s%.*s", *target == '/' ? 0 : (int)(vp_base_name(link) - link), link, (int)length,
                         target);
    }
    return path;
}

bool vp_same_output(const char *first, const char *second)
{
    struct stat a, b;
    bool has_first = stat_output(first, &a), has_second = stat_output(second, &b);
    if (has_first || has_second)
        return has_first && has_second && a.st_dev == b.st_dev && a.st_ino == b.st_ino && !S_ISCHR(a.st_mode);
    VP_FREED char *one = follow_links(first);
    VP_FREED char *other = follow_links(second);
    VP_FREED char *one_folder = folder_of(one);
    VP_FREED char *other_folder = folder_of(other);
    return strcmp(vp_base_name(one), vp_base_name(other)) == 0 && stat(one_folder, &a) == 0 &&
           stat(other_folder, &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

static bool is_listed(const struct stat *status)
{
    VP_EACH (input, &inputs)
        if (input->device == status->st_dev && input->inode == status->st_ino)
            return true;
    return false;
}

void vp_protect_input(const char *path)
{
    struct stat status;
    if (path && (strcmp(path, "-") == 0 ? fstat(STDIN_FILENO, &status) : stat(path, &status)) == 0 &&
        (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)) && !is_listed(&status))
        vp_vec_push(&inputs, (struct identity){status.st_dev, status.st_ino});
}

static bool is_input(const char *path)
{
    struct stat status;
    VP_FREED char *folder = folder_of(path);
    return stat_output(path, &status) && S_ISREG(status.st_mode) &&
           (is_listed(&status) ||
            (vp_ends_with(path, ".data") && stat(folder, &status) == 0 && is_listed(&status)));
}

bool vp_spares_inputs(const char *path, bool keeps_old, struct vp_err *err)
{
    static const char remedy[] = "give the output another name";
    if (inputs.count == 0)
        return true;
    if (is_input(path))
        return vp_fail(err, VP_E_USAGE, remedy, "the output %s is itself an input", path);
    VP_FREED char *old = vp_format("%s.old", path);
    return !keeps_old || vp_descriptor_named(path) >= 0 || !is_input(old) ||
           vp_fail(err, VP_E_USAGE, remedy, "%s is an input, and is where the last %s would be kept", old,
                   path);
}
