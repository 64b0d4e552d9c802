#include "perfabi/checks.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/capability.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/remedy.h"
#include "perfabi/bpf.h"
#include "perfabi/open.h"
#include "perfabi/platform.h"
#include "perfabi/pmu.h"
#include "perfabi/proof.h"
#include "perfabi/records.h"

enum { USUAL_RATE = 999, COMFORTABLE_KIB_PER_CPU = 1024, FILES_PER_CPU = 8, OTHER_FILES = 256 };

const char vp_locked_memory_remedy[] = "raise ulimit -l, or: sudo sysctl kernel.perf_event_mlock_kb=8192";
const char vp_sample_rate_remedy[] = "sudo sysctl kernel.perf_event_max_sample_rate=100000";
static const char files_remedy[] = "raise the limit on open files (ulimit -Hn), or record fewer CPUs with -C";
static const char seccomp_remedy[] = "allow perf_event_open in the seccomp profile (Docker: --cap-add "
                                     "PERFMON; systemd: SystemCallFilter=@debug), "
                                     "or profile this from the host with -a or --cgroup";

struct vp_finding vp_finding(const char *name, enum vp_status status, const char *remedy, const char *format,
                             ...)
{
    struct vp_finding finding = {.status = status};
    snprintf(finding.name, sizeof finding.name, "%s", name);
    snprintf(finding.remedy, sizeof finding.remedy, "%s", status == VP_STATUS_OK ? "" : remedy);
    vp_fit_remedy(finding.remedy, sizeof finding.remedy);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(finding.detail, sizeof finding.detail, format, arguments);
    va_end(arguments);
    return finding;
}

static enum vp_status warn_if(bool condition)
{
    return condition ? VP_STATUS_WARN : VP_STATUS_OK;
}

static uint64_t own_status(const char *key, int base)
{
    VP_FREED char *text = vp_read_text("/proc/self/status", VP_MIB);
    const char *line = text ? strstr(text, key) : NULL;
    return line ? strtoull(line + strlen(key), NULL, base) : 0;
}

static bool has_capability(unsigned number)
{
    return own_status("\nCapEff:", 16) >> number & 1;
}

static bool is_privileged(void)
{
    return has_capability(CAP_PERFMON) || has_capability(CAP_SYS_ADMIN);
}

/* 0, or the errno. */
static int try_to_open(bool with_kernel, bool system_wide)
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
        answer = try_to_open(true, false) == 0;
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
static bool is_filtered(void)
{
    struct perf_event_attr attr = vp_perf_attr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY);
    return own_status("\nSeccomp:", 10) == 2 && vp_perf_open(&attr, 0, -1, 1ul << 30) < 0 && errno != EINVAL;
}

void vp_perf_explain(struct vp_err *err, const char *what, bool system_wide)
{
    int cause = errno, paranoid = vp_perf_paranoid_level(), needed = system_wide ? 0 : 2;
    bool denied = cause == EACCES || cause == EPERM;
    if (is_filtered()) {
        vp_err_set(err, VP_E_DENIED, seccomp_remedy,
                   "may not profile %s: a seccomp filter forbids perf_event_open", what);
    } else if (denied && paranoid > needed && try_to_open(false, system_wide) != 0 &&
               (geteuid() != 0 || !is_privileged())) {
        vp_err_set(err, VP_E_DENIED, vp_paranoid_remedy(needed),
                   "may not profile %s: kernel.perf_event_paranoid is %d", what, paranoid);
    } else {
        errno = cause;
        vp_err_set_errno(err,
                         denied && geteuid() != 0
                             ? "another user's process needs root; a security module may also forbid it"
                         : denied ? "a container needs CAP_PERFMON and CAP_SYS_PTRACE, outside any user "
                                    "namespace; a security module may also forbid it"
                         : cause == EMFILE ? files_remedy
                         : cause == ENOSYS
                             ? "use a kernel with CONFIG_PERF_EVENTS, or profile this machine from its "
                               "host with --guest"
                             : "virtprof doctor checks this machine",
                         "cannot profile %s", what);
    }
}

bool vp_perf_allowed(struct vp_err *err)
{
    if ((errno = try_to_open(false, false)) == 0)
        return true;
    vp_perf_explain(err, "on this machine", false);
    return false;
}

const char *vp_pmu_remedy(void)
{
    static const char *const remedies[] = {
        [VP_BARE_METAL] =
            "enable the performance counters in the firmware, end any other user of them, or use a "
            "kernel that knows this CPU",
        [VP_ON_KVM] = "on the host, start this guest with QEMU's -cpu host (libvirt: <cpu "
                      "mode='host-passthrough'/> and "
                      "<pmu state='on'/>), with kvm.enable_pmu=1; or profile it from there: virtprof record "
                      "--all-guests",
        [VP_ON_EMULATOR] =
            "an emulated CPU has no counters: start this guest with -accel kvm -cpu host, or profile "
            "it from the host: virtprof record --guest qemu:QMP_SOCKET",
        [VP_XEN_DOM0] = "boot Xen with vpmu=on, then: echo all >/sys/hypervisor/pmu/pmu_mode",
        [VP_XEN_PV] =
            "on the host, boot Xen with vpmu=on and write self to /sys/hypervisor/pmu/pmu_mode; or profile "
            "this domain from dom0: virtprof record --guest xen:DOMAIN",
        [VP_XEN_HVM] =
            "on the host, boot Xen with vpmu=on and write self to /sys/hypervisor/pmu/pmu_mode before this "
            "domain starts; or profile it from dom0: virtprof record --guest xen:DOMAIN",
        [VP_ON_OTHER] = "turn on virtual performance counters in this machine's settings on the host",
    };
    return remedies[vp_platform().kind];
}

static struct vp_finding check_access(void)
{
    struct vp_err err;
    if (!vp_perf_allowed(&err))
        return vp_finding("paranoid", VP_STATUS_FAIL, err.remedy, "%.390s", err.cause);
    bool all = try_to_open(true, true) == 0;
    return vp_finding("paranoid", warn_if(!all), vp_paranoid_remedy(0),
                      "kernel.perf_event_paranoid is %d: %s", vp_perf_paranoid_level(),
                      all ? "the whole system can be recorded"
                      : vp_perf_may_see_kernel()
                          ? "your own processes can be recorded, but not -a"
                          : "your own processes can be recorded, without their time in the kernel");
}

static struct vp_finding check_capabilities(void)
{
    bool perf = is_privileged(), trace = has_capability(CAP_SYS_PTRACE);
    return vp_finding("capabilities", warn_if(!perf || !trace),
                      geteuid() == 0
                          ? "give the container both (Docker: --cap-add PERFMON --cap-add SYS_PTRACE)"
                          : "run as root, to record other users' processes and guests",
                      "CAP_PERFMON %s, and CAP_SYS_PTRACE %s", perf ? "is held" : "is missing",
                      trace ? "is held" : "is missing");
}

static struct vp_finding check_seccomp(void)
{
    bool filtered = is_filtered();
    return vp_finding("seccomp", filtered ? VP_STATUS_FAIL : VP_STATUS_OK, seccomp_remedy,
                      "%s filter forbids perf_event_open", filtered ? "a" : "no");
}

static struct vp_finding check_event(const char *name, const char *event, enum vp_status if_not,
                                     const char *remedy, const char *consequence)
{
    struct vp_err err;
    if (!vp_perf_allowed(&err))
        return vp_finding(name, if_not, err.remedy, "%s cannot be tried, since no event may be opened",
                          event);
    struct vp_proof proof = vp_perf_prove_named(event, VP_FOR_SAMPLING);
    return proof.verdict == VP_EVENT_WORKS
               ? vp_finding(name, VP_STATUS_OK, "", "%s can be counted and sampled", event)
               : vp_finding(name, if_not, remedy, "%s cannot be sampled: %s; %s", event, proof.fault,
                            consequence);
}

static struct vp_finding check_timers(void)
{
    struct timespec step = {0};
    clock_getres(CLOCK_MONOTONIC, &step);
    if (step.tv_nsec < (long)VP_MILLISECOND)
        return check_event("timers", "cpu-clock", VP_STATUS_FAIL,
                           "profile this machine from its host with --guest",
                           "nothing can stand in for cycles");
    return vp_finding(
        "timers", VP_STATUS_WARN, "boot with highres=on, on a kernel with CONFIG_HIGH_RES_TIMERS",
        "timers fire only at the kernel's tick, so cpu-clock gives at most %ld samples a second",
        (long)VP_SECOND / step.tv_nsec);
}

static struct vp_finding check_kernel_names(void)
{
    VP_SCOPED(vp_buffer_free) struct vp_buffer text = {0};
    VP_CLOSED int fd = open("/proc/kallsyms", O_RDONLY | O_CLOEXEC);
    const char *function = NULL;
    while (!function && fd >= 0 && text.count < VP_MIB && vp_read_some(fd, &text, 4096) > 0)
        function = strstr(vp_buffer_text(&text), " T ");
    bool shown = function && function - (char *)text.at >= 8 && strncmp(function - 8, "00000000", 8) != 0;
    int64_t level = vp_read_number("/proc/sys/kernel/kptr_restrict", 0);
    return vp_finding(
        "kptr_restrict", warn_if(!shown),
        level >= 2 ? "sudo sysctl kernel.kptr_restrict=1, and run as root"
                   : "run as root, or: sudo sysctl kernel.kptr_restrict=0 kernel.perf_event_paranoid=1",
        "kernel.kptr_restrict is %" PRId64 ": the kernel's functions %s be named", level,
        shown ? "can" : "cannot");
}

static struct vp_finding check_locked_memory(unsigned cpus)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    if (has_capability(CAP_IPC_LOCK) || limit.rlim_cur == RLIM_INFINITY || vp_perf_paranoid_level() < 0)
        return vp_finding("locked_memory", VP_STATUS_OK, "", "sample buffers may be of any size");
    uint64_t kib =
        (uint64_t)vp_read_number("/proc/sys/kernel/perf_event_mlock_kb", 0) + limit.rlim_cur / VP_KIB / cpus;
    return vp_finding("locked_memory", warn_if(kib < COMFORTABLE_KIB_PER_CPU), vp_locked_memory_remedy,
                      "sample buffers may take %" PRIu64 " KiB for each CPU", kib);
}

static struct vp_finding check_descriptors(unsigned cpus)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    return vp_finding("descriptors", warn_if(limit.rlim_max < (rlim_t)cpus * FILES_PER_CPU + OTHER_FILES),
                      files_remedy, "%" PRIu64 " files may be open; -p takes two for each thread and CPU",
                      (uint64_t)limit.rlim_max);
}

static struct vp_finding check_sample_rate(void)
{
    int64_t most = vp_read_number("/proc/sys/kernel/perf_event_max_sample_rate", 0);
    return vp_finding("max_sample_rate", warn_if(most < USUAL_RATE), vp_sample_rate_remedy,
                      "the kernel allows %" PRId64 " samples a second on each CPU", most);
}

static struct vp_finding check_watchdog(void)
{
    bool on = vp_read_number("/proc/sys/kernel/nmi_watchdog", 0) > 0;
    return vp_finding("nmi_watchdog", warn_if(on),
                      "to record many events at once: sudo sysctl kernel.nmi_watchdog=0",
                      "the NMI watchdog holds %s of the PMU's counters", on ? "one" : "none");
}

static struct vp_finding check_bpf(void)
{
    struct vp_err err = {0};
    bool usable = vp_bpf_usable(&err);
    VP_CLOSED int ring = usable ? vp_bpf_new_ring((size_t)getpagesize()) : -1;
    if (usable && ring < 0)
        vp_err_set_errno(&err, "it takes CAP_BPF, and Linux 5.17 or later", "the kernel refuses BPF");
    return ring >= 0
               ? vp_finding("bpf", VP_STATUS_OK, "", "BPF is permitted, for deep stacks and KVM guests")
               : vp_finding("bpf", VP_STATUS_WARN, err.remedy,
                            "%.300s: stacks end at 64 KiB, and KVM guests have only addresses", err.cause);
}

static struct vp_finding check_ptrace(void)
{
    int64_t scope = vp_read_number("/proc/sys/kernel/yama/ptrace_scope", 0);
    bool allowed = scope == 0 || (scope < 3 && has_capability(CAP_SYS_PTRACE));
    return vp_finding("ptrace_scope", warn_if(!allowed),
                      scope < 3 ? "run as root, or: sudo sysctl kernel.yama.ptrace_scope=0"
                                : "this setting lasts until a reboot; run virtprof-agent in the guests",
                      "kernel.yama.ptrace_scope is %" PRId64 ": a VMM's memory %s be read", scope,
                      allowed ? "can" : "cannot");
}

static struct vp_finding check_tracepoints(void)
{
    struct vp_err err;
    return vp_tracepoints_readable(&err)
               ? vp_finding("tracepoints", VP_STATUS_OK, "", "tracepoints can be named")
               : vp_finding("tracepoints", VP_STATUS_WARN, err.remedy, "%.390s", err.cause);
}

void vp_check_machine(vp_findings *out)
{
    struct vp_cpuset online;
    vp_cpuset_online(&online);
    unsigned cpus = VP_MAX(vp_cpuset_count(&online), 1u);
    const struct vp_finding findings[] = {
        vp_finding("machine", VP_STATUS_OK, "", "this is %s, with %u CPUs online", vp_platform().description,
                   cpus),
        check_event("pmu", "cycles", VP_STATUS_WARN, vp_pmu_remedy(), "record uses cpu-clock in their place"),
        check_timers(),
        check_access(),
        check_capabilities(),
        check_seccomp(),
        check_kernel_names(),
        check_locked_memory(cpus),
        check_descriptors(cpus),
        check_sample_rate(),
        check_watchdog(),
        check_bpf(),
        check_ptrace(),
        check_tracepoints(),
    };
    for (size_t i = 0; i < VP_COUNT(findings); i++)
        vp_vec_push(out, findings[i]);
}
