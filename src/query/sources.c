#include "query/sources.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/trust.h"
#include "store/tar.h"

char *vp_source_path(const struct vp_line *line)
{
    VP_FREED char *whole = line->file[0] != '/' && line->folder ? vp_format("%s/%s", line->folder, line->file)
                                                                : vp_strdup(line->file);
    struct vp_buffer path = {0};
    for (char *rest = whole, *part; (part = strsep(&rest, "/"));) {
        if (strcmp(part, "..") == 0) {
            while (path.count > 0 && path.at[--path.count] != '/') {
            }
        } else if (*part && strcmp(part, ".") != 0) {
            vp_buffer_put(&path, "/", path.count > 0 || !*whole);
            vp_buffer_put(&path, part, strlen(part));
        }
    }
    return vp_buffer_text(&path);
}

/* What belongs to the user who ran sudo is theirs to see. */
static bool is_secret(const struct stat *file)
{
    return !(file->st_mode & S_IROTH) && (file->st_uid == 0 || !vp_user_is_trusted(file->st_uid));
}

int vp_source_open(const struct vp_source_search *search, const char *path, uint64_t built, bool from_guest,
                   enum vp_source_lack *lack)
{
    struct stat status;
    int fd = -1;
    *lack = VP_SOURCE_ABSENT;
    for (size_t i = 0; i < search->folder_count; i++)
        for (const char *end = path; fd < 0 && end && *end; end = strchr(end + 1, '/'))
            fd = vp_open_regular_under(search->folders[i], end, &status);
    VP_FREED char *archived = vp_format(VP_ARCHIVED_SOURCE "%s", path);
    if (fd < 0 && search->search->open_archived)
        fd = search->search->open_archived(search->search->archive, archived);
    if (fd >= 0)
        return fd;
    if (from_guest) {
        *lack = VP_SOURCE_OF_GUEST;
        return -1;
    }
    fd = vp_reopen_if_regular(vp_open_trusted(path), &status);
    if (fd < 0 ? errno == ELOOP : geteuid() == 0 && is_secret(&status))
        *lack = VP_SOURCE_WITHHELD;
    else if (fd >= 0 &&
             (uint64_t)status.st_mtim.tv_sec * VP_SECOND + (uint64_t)status.st_mtim.tv_nsec > built)
        *lack = VP_SOURCE_CHANGED;
    if (*lack != VP_SOURCE_ABSENT)
        vp_fd_drop(&fd);
    return fd;
}
