#include "source/perf/cgroup.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>

#include "base/file.h"
#include "base/text.h"

#define OUR_PREFIX "virtprof-"
enum { MAX_EMPTYING_ROUNDS = 16 };

static int open_below(const char *mount, const char *path)
{
    VP_CLOSED int fd = vp_openf(O_RDONLY | O_DIRECTORY, "%s%s", mount, path);
    return fd >= 0 && faccessat(fd, "cgroup.procs", F_OK, 0) == 0 ? vp_fd_move(&fd) : -1;
}

static int open_path(const char *path)
{
    static const char *const mounts[] = {"/sys/fs/cgroup/perf_event/", "/sys/fs/cgroup/unified/",
                                         "/sys/fs/cgroup/"};
    int fd = -1;
    for (size_t i = 0; fd < 0 && i < VP_COUNT(mounts); i++)
        fd = open_below(mounts[i], path);
    return fd;
}

int vp_cgroup_open(const char *name)
{
    int fd = open_path(name);
    return fd >= 0 ? fd : open_below("", name);
}

char *vp_cgroup_path_of(uint32_t pid)
{
    VP_FREED char *text = vp_read_textf(64 * VP_KIB, "/proc/%u/cgroup", pid);
    if (!text)
        return NULL;
    const char *unified = "/";
    for (char *rest = text, *line; (line = vp_next_line(&rest));) {
        const char *number = strsep(&line, ":"), *controllers = strsep(&line, ":");
        if (line && strstr(controllers, "perf_event"))
            return vp_strdup(line);
        unified = line && strcmp(number, "0") == 0 ? line : unified;
    }
    return vp_strdup(unified);
}

bool vp_cgroup_path_within(const char *path, const char *ancestor)
{
    size_t length = strcmp(ancestor, "/") == 0 ? 0 : strlen(ancestor);
    return strncmp(path, ancestor, length) == 0 && (path[length] == 0 || path[length] == '/');
}

bool vp_cgroup_find(const char *path, struct vp_cgroup *out)
{
    /* One outside our cgroup namespace shows as "/../NAME". */
    int fd = vp_cgroup_path_within(path, "/..") ? -1 : open_path(path);
    if (fd < 0 && strcmp(path, "/") != 0)
        return false;
    *out = (struct vp_cgroup){vp_strdup(path), fd, false};
    return true;
}

static char *read_file(int folder, const char *name)
{
    return vp_read_textf(64 * VP_MIB, "/proc/self/fd/%d/%s", folder, name);
}

/* A controller would give a child a share of its own. And Java, Go and Node size their heaps and thread pools
 * by the limits in their own cgroup's folder, where a child would show none. */
static bool child_would_differ(int folder)
{
    static const char *const limits[] = {"cpu.max", "memory.max", "memory.high"};
    VP_FREED char *controllers = read_file(folder, "cgroup.subtree_control");
    bool differs = controllers && controllers[strspn(controllers, " \n")];
    for (size_t i = 0; !differs && i < VP_COUNT(limits); i++) {
        VP_FREED char *limit = read_file(folder, limits[i]);
        differs = limit && !vp_starts_with(limit, "max");
    }
    return differs;
}

/* A recorder that was killed has left its cgroup. One that still has processes cannot be removed. */
static void remove_abandoned(int folder)
{
    VP_FREED char *path = vp_format("/proc/self/fd/%d", folder);
    DIR *entries = opendir(path);
    uint64_t pid;
    for (const struct dirent *entry; entries && (entry = readdir(entries));)
        if (vp_starts_with(entry->d_name, OUR_PREFIX) &&
            vp_parse_number(entry->d_name + strlen(OUR_PREFIX), 1, INT32_MAX, &pid) &&
            kill((pid_t)pid, 0) != 0 && errno == ESRCH)
            unlinkat(folder, entry->d_name, AT_REMOVEDIR);
    if (entries)
        closedir(entries);
}

bool vp_cgroup_make(const struct vp_cgroup *parent, bool running, struct vp_cgroup *out)
{
    /* The root of a container's namespace has a type; the real one has none. */
    bool is_root = strcmp(parent->path, "/") == 0 && faccessat(parent->fd, "cgroup.type", F_OK, 0) != 0;
    if (parent->fd < 0 || (running && !is_root) || child_would_differ(parent->fd))
        return false;
    remove_abandoned(parent->fd);
    VP_FREED char *name = vp_format(OUR_PREFIX "%d", getpid());
    if (mkdirat(parent->fd, name, 0755) != 0)
        return false;
    int fd = openat(parent->fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0) {
        unlinkat(parent->fd, name, AT_REMOVEDIR);
        return false;
    }
    *out = (struct vp_cgroup){vp_format("%s/%s", parent->path[1] ? parent->path : "", name), fd, true};
    return true;
}

static bool move_process(int folder, const char *pid)
{
    VP_CLOSED int list = openat(folder, "cgroup.procs", O_WRONLY | O_CLOEXEC);
    return list >= 0 && vp_write_all(list, pid, strlen(pid));
}

bool vp_cgroup_take(const struct vp_cgroup *cgroup, uint32_t pid)
{
    VP_FREED char *number = vp_format("%u", pid);
    return move_process(cgroup->fd, number);
}

/* Its processes may fork while they are being moved. */
static void remove_ours(const struct vp_cgroup *cgroup)
{
    VP_CLOSED int parent = openat(cgroup->fd, "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    for (int round = 0; round < MAX_EMPTYING_ROUNDS; round++) {
        if (unlinkat(parent, vp_base_name(cgroup->path), AT_REMOVEDIR) == 0 || errno != EBUSY)
            return;
        VP_FREED char *pids = read_file(cgroup->fd, "cgroup.procs");
        bool any = false;
        /* A process of another pid namespace is listed as 0, and writing that would move us. */
        for (char *rest = pids, *pid; (pid = vp_next_line(&rest));)
            any |= strcmp(pid, "0") != 0 && move_process(parent, pid);
        if (!any)
            usleep(2000); /* one that is exiting cannot be moved, and is soon gone */
    }
}

void vp_cgroup_close(struct vp_cgroup *cgroup)
{
    if (cgroup->is_ours)
        remove_ours(cgroup);
    vp_fd_drop(&cgroup->fd);
    free(cgroup->path);
    cgroup->path = NULL;
}
