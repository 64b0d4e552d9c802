#include "host/process.h"

#include <fcntl.h>
#include <signal.h>

#include "base/clock.h"
#include "base/file.h"

/* The last number on the line of that name, in which it is written in this base. */
static uint64_t last_number(const char *status, const char *name, int base)
{
    const char *line = strstr(status, name);
    const char *tab = line ? memrchr(line, '\t', 1 + strcspn(line + 1, "\n")) : NULL;
    return tab ? strtoull(tab, NULL, base) : 0;
}

/* By CLOCK_BOOTTIME; 0 if it is not known. */
static uint64_t start_time(uint32_t pid)
{
    VP_FREED char *text = vp_read_textf(4096, "/proc/%u/stat", pid);
    const char *at = text ? strrchr(text, ')') : NULL;
    for (int field = 2; at && field < 22; field++)
        at = strchr(at + 1, ' ');
    return at ? strtoull(at, NULL, 10) * (VP_SECOND / (uint64_t)sysconf(_SC_CLK_TCK)) : 0;
}

/* Early by however long passes between the two readings. */
static uint64_t monotonic_of(uint64_t since_boot)
{
    uint64_t now = vp_now(), asleep = vp_clock(CLOCK_BOOTTIME) - now;
    return since_boot > asleep ? since_boot - asleep : 0;
}

bool vp_host_process_refresh(struct vp_host_process *process)
{
    VP_FREED char *path =
        vp_format("/proc/%u/task/%u/status", process->generator.pid, process->generator.tid);
    VP_FREED char *root = vp_format("/proc/%u/task/%u/root", process->generator.pid, process->generator.tid);
    VP_FREED char *status = vp_read_text(path, VP_MIB);
    VP_CLOSED int tmp = status ? vp_open_under(root, "tmp") : -1;
    uint64_t started = tmp >= 0 ? start_time(process->generator.pid) : 0;
    if (tmp < 0 || (process->start_time && started != process->start_time)) /* another with its pid */
        return false;
    uint32_t inner = (uint32_t)last_number(status, "\nNStgid:", 10);
    process->generator.inner_pid = inner ? inner : process->generator.pid;
    process->user = (uid_t)last_number(status, "\nUid:", 10);
    process->catches_quit = last_number(status, "\nSigCgt:", 16) >> (SIGQUIT - 1) & 1;
    process->start_time = started;
    process->generator.started = monotonic_of(started);
    vp_fd_drop(&process->tmp);
    process->tmp = vp_fd_move(&tmp);
    return true;
}

bool vp_may_name_code_of(const struct stat *file, uid_t user)
{
    /* A server may write its map as root, and then become another user. A second name may be anyone's doing.
     */
    return (file->st_uid == user || file->st_uid == 0) && file->st_nlink <= 1;
}

int vp_open_code_names(int tmp, const char *name, uid_t user, bool *refused)
{
    struct stat status;
    int handle = vp_open_without_links(tmp, name);
    bool there = handle >= 0 || errno == ENOTDIR;
    VP_CLOSED int fd = vp_reopen_if_regular(handle, &status);
    bool own = fd >= 0 && vp_may_name_code_of(&status, user);
    *refused = there && !own;
    return own ? vp_fd_move(&fd) : -1;
}

bool vp_read_process(uint32_t tid, uint64_t address, void *out, size_t count)
{
    VP_CLOSED int memory = vp_openf(O_RDONLY, "/proc/%u/mem", tid);
    return memory >= 0 && vp_read_at(memory, address, out, count);
}
