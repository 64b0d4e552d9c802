#include "base/proc.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/sysmacros.h>

#include "base/file.h"
#include "base/map.h"
#include "base/text.h"

static void list_numbers(const char *path, vp_ids *out)
{
    DIR *folder = opendir(path);
    if (!folder) {
        vp_end_if_out_of_memory();
        return;
    }
    uint64_t number;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (vp_parse_number(entry->d_name, 1, INT32_MAX, &number))
            vp_vec_push(out, (uint32_t)number);
    closedir(folder);
}

void vp_proc_processes(vp_ids *out)
{
    list_numbers("/proc", out);
}

void vp_proc_threads(uint32_t pid, vp_ids *out)
{
    VP_FREED char *path = vp_format("/proc/%u/task", pid);
    list_numbers(path, out);
}

bool vp_proc_status_from(int fd, struct vp_proc_status *out)
{
    char text[4096];
    ssize_t length = pread(fd, text, sizeof text - 1, 0);
    text[VP_MAX(length, 0)] = 0;
    /* The name is in parentheses, and may hold any character itself. */
    const char *open = strchr(text, '(');
    char *close = strrchr(text, ')');
    if (!open || close < open || strlen(close) < 4)
        return false;
    snprintf(out->name, sizeof out->name, "%.*s", (int)(close - open - 1), open + 1);
    out->state = close[2];
    char *field = close + 3;
    out->parent = (uint32_t)strtoul(field, &field, 10);
    uint64_t values[44]; /* by their numbers in proc(5) */
    for (size_t number = 5; number < VP_COUNT(values); number++)
        values[number] = strtoull(field, &field, 10);
    out->flags = (uint32_t)values[9];
    out->threads = (uint32_t)values[20];
    out->cpu = (uint32_t)values[39];
    out->guest_ticks = values[43];
    return true;
}

bool vp_proc_status(uint32_t pid, uint32_t tid, struct vp_proc_status *out)
{
    VP_CLOSED int fd = vp_openf(O_RDONLY, "/proc/%u/task/%u/stat", pid, tid);
    return fd >= 0 && vp_proc_status_from(fd, out);
}

char *vp_proc_maps(uint32_t pid, uint32_t tid)
{
    return vp_read_textf(256 * VP_MIB, "/proc/%u/task/%u/maps", pid, tid);
}

/* A number, and the separator after it. */
static uint64_t field(char **at, int base)
{
    uint64_t value = strtoull(*at, at, base);
    *at += **at != 0;
    return value;
}

bool vp_proc_next_region(char **text, struct vp_proc_region *out)
{
    char *at = vp_next_line(text);
    if (!at)
        return false;
    *out = (struct vp_proc_region){.start = field(&at, 16)};
    out->end = field(&at, 16);
    size_t length = strnlen(at, 4);
    memcpy(out->permissions, at, length);
    at += length;
    out->offset = field(&at, 16);
    unsigned major = (unsigned)field(&at, 16);
    out->device = makedev(major, (unsigned)field(&at, 16));
    out->inode = field(&at, 10);
    out->path = at + strspn(at, " ");
    return true;
}

/* The last number on that line of the thread's status, or 0. */
static uint32_t status_number(uint32_t pid, uint32_t tid, const char *label)
{
    VP_FREED char *text = vp_read_textf(VP_MIB, "/proc/%u/task/%u/status", pid, tid);
    for (char *rest = text, *line; (line = vp_next_line(&rest));)
        if (vp_starts_with(line, label) && strchr(line, '\t'))
            return (uint32_t)strtoul(strrchr(line, '\t'), NULL, 10);
    return 0;
}

uint32_t vp_proc_process_of(uint32_t tid)
{
    uint32_t pid = status_number(tid, tid, "Tgid:");
    return pid ? pid : tid;
}

uint32_t vp_proc_inner_id(uint32_t pid)
{
    return status_number(pid, pid, "NSpid:");
}

bool vp_proc_has_handler(uint32_t pid, int signal)
{
    VP_FREED char *text = vp_read_textf(VP_MIB, "/proc/%u/status", pid);
    return text && (vp_number_after(text, "\nSigCgt:", 16) >> (signal - 1) & 1);
}

uint32_t vp_proc_thread_by_inner_id(uint32_t pid, uint32_t inner)
{
    if (inner && status_number(pid, inner, "NSpid:") == inner)
        return inner;
    VP_FREED vp_ids threads = {0};
    vp_proc_threads(pid, &threads);
    uint32_t found = 0;
    for (size_t i = 0; inner && !found && i < threads.count; i++)
        found = status_number(pid, threads.at[i], "NSpid:") == inner ? threads.at[i] : 0;
    return found;
}

void vp_proc_add_descendants(vp_ids *family)
{
    VP_SCOPED(vp_map_free) struct vp_map members = {0}, parents = {0};
    VP_FREED vp_ids everyone = {0};
    vp_proc_processes(&everyone);
    VP_EACH (pid, family)
        vp_map_put(&members, *pid, 1);
    struct vp_proc_status status;
    VP_EACH (pid, &everyone)
        if (*pid != (uint32_t)getpid() && vp_proc_status(*pid, *pid, &status) && status.parent)
            vp_map_put(&parents, *pid, status.parent);
    for (size_t before = 0; before != family->count;) {
        before = family->count;
        VP_EACH (pid, &everyone) {
            if (!vp_map_get(&members, *pid) && vp_map_get(&members, vp_map_get(&parents, *pid))) {
                vp_map_put(&members, *pid, 1);
                vp_vec_push(family, *pid);
            }
        }
    }
}

bool vp_proc_is_alive(uint32_t pid)
{
    struct vp_proc_status status;
    return vp_proc_status(pid, pid, &status) && (status.state != 'Z' || status.threads > 1);
}

bool vp_proc_schedstat(uint32_t pid, uint32_t tid, struct vp_schedstat *out)
{
    VP_FREED char *text = vp_read_textf(256, "/proc/%u/task/%u/schedstat", pid, tid);
    char *rest = text;
    uint64_t *const fields[] = {&out->ran, &out->waited, &out->arrivals};
    for (size_t i = 0; text && i < VP_COUNT(fields); i++)
        *fields[i] = strtoull(rest, &rest, 10);
    return text != NULL;
}

char *vp_proc_cgroup(uint32_t pid)
{
    VP_FREED char *text = vp_read_textf(64 * VP_KIB, "/proc/%u/cgroup", pid);
    if (!text)
        return NULL;
    const char *best = "/";
    for (char *rest = text, *line; (line = vp_next_line(&rest));) {
        const char *own = strstr(line, ":/");
        if (own && own[2] && (!best[1] || vp_starts_with(line, "0::")))
            best = own + 1;
    }
    return vp_strdup(best);
}
