#include "relay/quotas.h"

#include <mntent.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"

#define READ_INTERVAL (10 * VP_MILLISECOND)
#define FIND_INTERVAL VP_SECOND
enum { MAX_CGROUPS = 8192, MOST_UNEXPLAINED = 300 * VP_MILLISECOND };

/* The first version has the controller, if it is mounted at all. */
static void find_mount(struct vp_quotas *quotas)
{
    FILE *mounts = setmntent("/proc/self/mounts", "re");
    for (const struct mntent *entry; mounts && (entry = getmntent(mounts));) {
        bool unified = strcmp(entry->mnt_type, "cgroup2") == 0;
        if (unified ? quotas->mount != NULL
                    : strcmp(entry->mnt_type, "cgroup") != 0 || !hasmntopt(entry, "cpu"))
            continue;
        free(quotas->mount);
        quotas->mount = vp_strdup(entry->mnt_dir);
        quotas->unified = unified;
    }
    if (mounts)
        endmntent(mounts);
}

static void read_quota(const struct vp_quotas *quotas, struct vp_quota *quota, uint64_t now)
{
    VP_FREED char *text = vp_read_textf(4096, "%s%s/cpu.stat", quotas->mount, quota->path);
    uint64_t throttled = quotas->unified ? vp_number_after(text, "\nthrottled_usec", 10) * VP_MICROSECOND
                                         : vp_number_after(text, "\nthrottled_time", 10);
    /* What the VMM's other threads waited is never claimed, and must not pile up. */
    quota->unexplained = VP_MIN(quota->unexplained, (uint64_t)MOST_UNEXPLAINED);
    if (quota->read_at && throttled > quota->throttled)
        quota->unexplained += throttled - quota->throttled;
    quota->throttled = throttled;
    quota->read_at = now;
}

static void add_cgroup(struct vp_quotas *quotas, struct vp_quota_thread *thread, const char *path,
                       uint64_t now)
{
    size_t index = 0;
    while (index < quotas->cgroups.count && strcmp(quotas->cgroups.at[index].path, path) != 0)
        index++;
    if (index == MAX_CGROUPS)
        return;
    if (index == quotas->cgroups.count) {
        vp_vec_push(&quotas->cgroups, (struct vp_quota){.path = vp_strdup(path)});
        read_quota(quotas, &quotas->cgroups.at[index], now);
    }
    vp_vec_push(&thread->cgroups, (uint32_t)index);
}

static bool has_cpu_controller(char *controllers)
{
    for (const char *name; (name = strsep(&controllers, ","));)
        if (strcmp(name, "cpu") == 0)
            return true;
    return false;
}

static void find_cgroups(struct vp_quotas *quotas, struct vp_quota_thread *thread, uint64_t now)
{
    VP_FREED char *text = vp_read_textf(64 * VP_KIB, "/proc/%u/task/%u/cgroup", quotas->pid, thread->tid);
    thread->found_at = now;
    thread->cgroups.count = 0;
    for (char *rest = quotas->mount ? text : NULL, *path; (path = vp_next_line(&rest));) {
        strsep(&path, ":");
        char *controllers = strsep(&path, ":");
        if (!path || *path != '/' || !(quotas->unified ? !*controllers : has_cpu_controller(controllers)))
            continue;
        /* The top too: in a container, that is no root. */
        for (char *slash = path + strlen(path); slash && path[1]; slash = strrchr(path, '/')) {
            *(slash == path ? slash + 1 : slash) = 0;
            if (path[1])
                add_cgroup(quotas, thread, path, now);
        }
        add_cgroup(quotas, thread, "/", now);
    }
}

static struct vp_quota_thread *thread_of(struct vp_quotas *quotas, uint32_t tid, uint64_t now)
{
    size_t index = 0;
    while (index < quotas->threads.count && quotas->threads.at[index].tid != tid)
        index++;
    if (quotas->threads.count == 0)
        find_mount(quotas);
    if (index == quotas->threads.count)
        vp_vec_push(&quotas->threads, (struct vp_quota_thread){.tid = tid});
    struct vp_quota_thread *thread = &quotas->threads.at[index];
    if (!thread->found_at || now - thread->found_at >= FIND_INTERVAL)
        find_cgroups(quotas, thread, now);
    return thread;
}

void vp_quotas_meet(struct vp_quotas *quotas, uint32_t tid)
{
    thread_of(quotas, tid, vp_now());
}

bool vp_quotas_blame(struct vp_quotas *quotas, uint32_t tid, uint64_t wait, char cause[static VP_MAX_CAUSE])
{
    uint64_t now = vp_now();
    const struct vp_quota_thread *thread = thread_of(quotas, tid, now);
    VP_EACH (index, &thread->cgroups) {
        struct vp_quota *quota = &quotas->cgroups.at[*index];
        if (now - quota->read_at >= READ_INTERVAL)
            read_quota(quotas, quota, now);
        if (quota->unexplained < wait)
            continue;
        quota->unexplained -= wait;
        snprintf(cause, VP_MAX_CAUSE, "[cgroup %.*s]", VP_MAX_CAUSE - 16, quota->path);
        return true;
    }
    return false;
}

void vp_quotas_free(struct vp_quotas *quotas)
{
    VP_EACH (quota, &quotas->cgroups)
        free(quota->path);
    VP_EACH (thread, &quotas->threads)
        vp_vec_free(&thread->cgroups);
    vp_vec_free(&quotas->cgroups);
    vp_vec_free(&quotas->threads);
    free(quotas->mount);
}
