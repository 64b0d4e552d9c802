#include "object/cache.h"

#include <fcntl.h>
#include <glob.h>
#include <sys/mman.h>
#include <sys/statvfs.h>

#include "base/file.h"
#include "base/text.h"
#include "object/search.h"

#define DEFAULT_LIMIT (UINT64_C(4) << 30)
#define MOST_RESERVED (UINT64_C(4) << 30)
#define MOST_IN_MEMORY (256 * VP_MIB)

static const char *setting(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

bool vp_cache_limit(uint64_t *out, struct vp_err *err)
{
    const char *text = setting("VIRTPROF_CACHE_SIZE");
    *out = DEFAULT_LIMIT;
    return !text || vp_parse_size(text, 1, out) ||
           vp_fail(err, VP_E_USAGE, "write it as in 500M or 4G, or 0 for no cache",
                   "VIRTPROF_CACHE_SIZE='%s' is not a size", text);
}

static bool is_ours(int fd, mode_t forbidden)
{
    struct stat status;
    return fstat(fd, &status) == 0 && status.st_uid == geteuid() && !(status.st_mode & forbidden);
}

/* Nothing is made in another user's folder, as root's would be if sudo has kept HOME. */
static int enter(int folder, const char *name, bool make)
{
    if (make && is_ours(folder, 0))
        mkdirat(folder, name, 0700);
    return openat(folder, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

static int open_cache(bool make)
{
    /* systemd sets the first for a service. */
    const char *own = setting("CACHE_DIRECTORY"), *shared = setting("XDG_CACHE_HOME"),
               *home = setting("HOME");
    VP_FREED char *path = shared ? vp_format("%s/virtprof/guest-files", shared)
                          : own  ? vp_format("%s/guest-files", own)
                                 : vp_format("%s/.cache/virtprof/guest-files", home ? home : ".");
    int folder = path[0] == '/' ? open("/", O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    for (char *rest = path, *name; folder >= 0 && (name = strsep(&rest, "/"));) {
        if (*name) {
            VP_CLOSED int outer = folder;
            folder = enter(outer, name, make);
        }
    }
    if (!is_ours(folder, S_IRWXG | S_IRWXO))
        vp_fd_drop(&folder);
    return folder;
}

static char *name_of(const struct vp_build_id *build_id, bool debug_file)
{
    return build_id->length >= 2 && build_id->length <= VP_MAX_BUILD_ID
               ? vp_build_id_path(build_id, debug_file ? ".debug" : "")
               : NULL;
}

int vp_cache_open(const struct vp_build_id *build_id, bool debug_file)
{
    VP_CLOSED int cache = open_cache(false);
    VP_FREED char *name = name_of(build_id, debug_file);
    int fd = name ? openat(cache, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC) : -1;
    /* Only the time of access: a reader takes another time of change for another content. */
    futimens(fd, (struct timespec[]){{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_OMIT}});
    return fd;
}

/* Guests' images may be on the same file system, and a guest stops if its image cannot grow. */
static uint64_t spare_bytes(int folder)
{
    struct statvfs space;
    if (fstatvfs(folder, &space) != 0)
        return 0;
    uint64_t available = (uint64_t)space.f_bavail * space.f_frsize;
    return available -
           VP_MIN(available, VP_MIN((uint64_t)space.f_blocks * space.f_frsize / 10, MOST_RESERVED));
}

int vp_cache_new_file(uint64_t *room)
{
    VP_CLOSED int cache = open_cache(true);
    *room = spare_bytes(cache);
    int fd = *room >= MOST_IN_MEMORY ? openat(cache, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600) : -1;
    if (fd >= 0)
        return fd;
    *room = MOST_IN_MEMORY;
    return memfd_create("guest-file", MFD_CLOEXEC);
}

struct entry {
    uint64_t used, size;
    const char *path;
};

static void make_room(int cache, uint64_t most)
{
    VP_FREED char *pattern = vp_format("/proc/self/fd/%d/.build-id/*/*", cache);
    VP_SCOPED(globfree) glob_t found = {0};
    VP_FREED VP_VEC(struct entry) entries = {0};
    uint64_t total = 0;
    glob(pattern, GLOB_NOSORT, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        struct stat status;
        if (lstat(found.gl_pathv[i], &status) != 0)
            continue;
        uint64_t used = (uint64_t)status.st_atim.tv_sec * 1000000000 + (uint64_t)status.st_atim.tv_nsec;
        vp_vec_push(&entries, (struct entry){used, (uint64_t)status.st_size, found.gl_pathv[i]});
        total += (uint64_t)status.st_size;
    }
    vp_vec_sort(&entries, vp_compare_leading_key);
    for (size_t i = 0; i < entries.count && total > most; i++) {
        unlink(entries.at[i].path);
        total -= entries.at[i].size;
    }
}

void vp_cache_keep(int fd, const struct vp_build_id *build_id, bool debug_file)
{
    VP_CLOSED int cache = open_cache(false);
    VP_FREED char *name = name_of(build_id, debug_file);
    struct stat status, folder_status;
    uint64_t limit;
    if (cache < 0 || !name || fstat(fd, &status) != 0 || fstat(cache, &folder_status) != 0 ||
        status.st_dev != folder_status.st_dev || !vp_cache_limit(&limit, &(struct vp_err){0}) ||
        (uint64_t)status.st_size > limit)
        return;
    unlinkat(cache, name, 0);
    make_room(cache, limit - (uint64_t)status.st_size);
    VP_FREED char *folder = vp_format("%.*s", (int)(vp_base_name(name) - name), name);
    VP_FREED char *self = vp_format("/proc/self/fd/%d", fd);
    mkdirat(cache, ".build-id", 0700);
    mkdirat(cache, folder, 0700);
    linkat(AT_FDCWD, self, cache, name, AT_SYMLINK_FOLLOW);
}
