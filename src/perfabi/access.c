#include "perfabi/access.h"

#include <linux/capability.h>

#include "base/file.h"
#include "base/text.h"
#include "perfabi/open.h"
#include "perfabi/records.h"

static uint64_t own_status(const char *key, int base)
{
    VP_FREED char *text = vp_read_text("/proc/self/status", VP_MIB);
    return vp_number_after(text, key, base);
}

bool vp_has_capability(unsigned number)
{
    return own_status("\nCapEff:", 16) >> number & 1;
}

bool vp_perf_is_privileged(void)
{
    return vp_has_capability(CAP_PERFMON) || vp_has_capability(CAP_SYS_ADMIN);
}

int vp_perf_try_open(bool with_kernel, bool system_wide)
{
    struct perf_event_attr attr = vp_perf_attr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY);
    attr.exclude_kernel = attr.exclude_hv = !with_kernel;
    VP_CLOSED int fd = vp_perf_open(&attr, system_wide ? -1 : 0, system_wide ? 0 : -1, 0);
    return fd < 0 ? errno : 0;
}

bool vp_perf_may_see_kernel(void)
{
    static int answer = -1;
    if (answer < 0)
        answer = vp_perf_try_open(true, false) == 0;
    return answer;
}

const char *vp_paranoid_remedy(int level)
{
    static const char *const remedies[] = {"run as root, or: sudo sysctl kernel.perf_event_paranoid=0",
                                           "run as root, or: sudo sysctl kernel.perf_event_paranoid=1",
                                           "run as root, or: sudo sysctl kernel.perf_event_paranoid=2"};
    return geteuid() == 0
               ? "give this process or its container CAP_PERFMON (Docker: --cap-add PERFMON), or profile "
                 "it from the host"
               : remedies[level];
}

/* A filter answers before the kernel looks at the arguments, which it would find bad. */
bool vp_perf_is_filtered(void)
{
    struct perf_event_attr attr = vp_perf_attr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY);
    return own_status("\nSeccomp:", 10) == 2 && vp_perf_open(&attr, 0, -1, 1ul << 30) < 0 && errno != EINVAL;
}

void vp_perf_explain(struct vp_err *err, const char *what, bool system_wide)
{
    int cause = errno, paranoid = vp_perf_paranoid_level(), needed = system_wide ? 0 : 2;
    bool denied = cause == EACCES || cause == EPERM;
    if (vp_perf_is_filtered()) {
        vp_err_set(err, VP_E_DENIED, VP_SECCOMP_REMEDY,
                   "may not profile %s: a seccomp filter forbids perf_event_open", what);
    } else if (denied && paranoid > needed && vp_perf_try_open(false, system_wide) != 0 &&
               (geteuid() != 0 || !vp_perf_is_privileged())) {
        vp_err_set(err, VP_E_DENIED, vp_paranoid_remedy(needed),
                   "may not profile %s: kernel.perf_event_paranoid is %d", what, paranoid);
    } else {
        errno = cause;
        vp_err_set_errno(err,
                         denied && geteuid() != 0
                             ? "another user's process needs root; a security module may also forbid it"
                         : denied ? "a container needs CAP_PERFMON and CAP_SYS_PTRACE, outside any user "
                                    "namespace; a security module may also forbid it"
                         : cause == EMFILE ? VP_OPEN_FILES_REMEDY
                         : cause == ENOSYS
                             ? "use a kernel with CONFIG_PERF_EVENTS, or profile this machine from its "
                               "host with --guest"
                             : "virtprof doctor checks this machine",
                         "cannot profile %s", what);
    }
}

bool vp_perf_allowed(struct vp_err *err)
{
    if ((errno = vp_perf_try_open(false, false)) == 0)
        return true;
    vp_perf_explain(err, "on this machine", false);
    return false;
}
