#include "perfabi/open.h"

#include <errno.h>
#include <sys/syscall.h>

#include "base/file.h"

int vp_perf_open(struct perf_event_attr *attr, pid_t pid, int cpu, unsigned long flags)
{
    for (;;) {
        int fd = (int)syscall(SYS_perf_event_open, attr, pid, cpu, -1, flags | PERF_FLAG_FD_CLOEXEC);
        if (fd >= 0 || errno != EINVAL)
            return fd;
        if (attr->read_format & PERF_FORMAT_LOST)
            attr->read_format &= ~(__u64)PERF_FORMAT_LOST; /* Linux 6.0 */
        else if (attr->build_id)
            attr->build_id = 0; /* Linux 5.12 */
        else
            return -1;
    }
}

int vp_perf_paranoid_level(void)
{
    return (int)vp_read_number("/proc/sys/kernel/perf_event_paranoid", 2);
}

void vp_perf_explain(struct vp_err *err, const char *what, bool system_wide)
{
    int cause = errno, paranoid = vp_perf_paranoid_level();
    bool denied = cause == EACCES || cause == EPERM;
    if (denied && geteuid() != 0 && paranoid > (system_wide ? 0 : 2)) {
        vp_err_set(err, VP_E_DENIED,
                   system_wide ? "run as root, or: sudo sysctl kernel.perf_event_paranoid=0"
                               : "run as root, or: sudo sysctl kernel.perf_event_paranoid=2",
                   "may not profile %s: kernel.perf_event_paranoid is %d", what, paranoid);
        return;
    }
    const char *remedy = NULL;
    if (denied)
        remedy = "another user's process needs root; a container needs CAP_PERFMON and a seccomp "
                 "profile that allows perf_event_open";
    else if (cause == EMFILE)
        remedy = "raise the limit on open files (ulimit -n), or record fewer CPUs with -C";
    else if (cause == ENOSYS)
        remedy = "use a kernel with CONFIG_PERF_EVENTS, or profile this machine from its host with --guest";
    errno = cause;
    vp_err_set_errno(err, remedy, "cannot profile %s", what);
}
