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
