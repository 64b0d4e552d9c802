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
#include "perfabi/access.h"
#include "perfabi/bpf.h"
#include "perfabi/open.h"
#include "perfabi/platform.h"
#include "perfabi/pmu.h"
#include "perfabi/proof.h"

enum { USUAL_RATE = 999, COMFORTABLE_KIB_PER_CPU = 1024, FILES_PER_CPU = 8, OTHER_FILES = 256 };

struct vp_finding vp_finding(const char *name, enum vp_status status, const char *remedy, const char *format,
                             ...)
{
    struct vp_finding finding = {.status = status};
    snprintf(finding.name, sizeof finding.name, "%s", name);
    snprintf(finding.remedy, sizeof finding.remedy, "%s", status == VP_STATUS_OK ? "" : remedy);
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

static struct vp_finding check_access(void)
{
    struct vp_err err;
    if (!vp_perf_allowed(&err))
        return vp_finding("paranoid", VP_STATUS_FAIL, err.remedy, "%.390s", err.cause);
    bool all = vp_perf_try_open(true, true) == 0;
    return vp_finding("paranoid", warn_if(!all), vp_paranoid_remedy(0),
                      "kernel.perf_event_paranoid is %d: %s", vp_perf_paranoid_level(),
                      all ? "the whole system can be recorded"
                      : vp_perf_may_see_kernel()
                          ? "your own processes can be recorded, but not -a"
                          : "your own processes can be recorded, without their time in the kernel");
}

static struct vp_finding check_capabilities(void)
{
    bool perf = vp_perf_is_privileged(), trace = vp_has_capability(CAP_SYS_PTRACE);
    return vp_finding("capabilities", warn_if(!perf || !trace),
                      geteuid() == 0
                          ? "give the container both (Docker: --cap-add PERFMON --cap-add SYS_PTRACE)"
                          : "run as root, to record other users' processes and guests",
                      "CAP_PERFMON %s, and CAP_SYS_PTRACE %s", perf ? "is held" : "is missing",
                      trace ? "is held" : "is missing");
}

static struct vp_finding check_seccomp(void)
{
    bool filtered = vp_perf_is_filtered();
    return vp_finding("seccomp", filtered ? VP_STATUS_FAIL : VP_STATUS_OK, VP_SECCOMP_REMEDY,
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
        level >= 2
            ? VP_REMEDY("sudo sysctl kernel.kptr_restrict=1, and run as root",
                        "sysctl kernel.kptr_restrict=1")
            : VP_REMEDY("run as root, or: sudo sysctl kernel.kptr_restrict=0 kernel.perf_event_paranoid=1",
                        "sysctl kernel.kptr_restrict=0 kernel.perf_event_paranoid=1"),
        "kernel.kptr_restrict is %" PRId64 ": the kernel's functions %s be named", level,
        shown ? "can" : "cannot");
}

static struct vp_finding check_locked_memory(unsigned cpus)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    if (vp_has_capability(CAP_IPC_LOCK) || limit.rlim_max == RLIM_INFINITY || vp_perf_paranoid_level() < 0)
        return vp_finding("locked_memory", VP_STATUS_OK, "", "sample buffers may be of any size");
    uint64_t kib =
        (uint64_t)vp_read_number("/proc/sys/kernel/perf_event_mlock_kb", 0) + limit.rlim_max / VP_KIB / cpus;
    return vp_finding("locked_memory", warn_if(kib < COMFORTABLE_KIB_PER_CPU), VP_LOCKED_MEMORY_REMEDY,
                      "sample buffers may take %" PRIu64 " KiB for each CPU", kib);
}

static struct vp_finding check_descriptors(unsigned cpus)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    return vp_finding("descriptors", warn_if(limit.rlim_max < (rlim_t)cpus * FILES_PER_CPU + OTHER_FILES),
                      VP_OPEN_FILES_REMEDY,
                      "%" PRIu64 " files may be open; -p takes two for each thread and CPU",
                      (uint64_t)limit.rlim_max);
}

static struct vp_finding check_sample_rate(void)
{
    int64_t most = vp_read_number("/proc/sys/kernel/perf_event_max_sample_rate", 0);
    return vp_finding("max_sample_rate", warn_if(most < USUAL_RATE), VP_SAMPLE_RATE_REMEDY,
                      "the kernel allows %" PRId64 " samples a second on each CPU", most);
}

static struct vp_finding check_watchdog(void)
{
    bool on = vp_read_number("/proc/sys/kernel/nmi_watchdog", 0) > 0;
    return vp_finding("nmi_watchdog", warn_if(on),
                      VP_WITH_SUDO("to record many events at once: ", "sysctl kernel.nmi_watchdog=0"),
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
                            "%.300s: stacks end at 64 KiB, and KVM guests are held for theirs", err.cause);
}

static struct vp_finding check_ptrace(void)
{
    int64_t scope = vp_read_number("/proc/sys/kernel/yama/ptrace_scope", 0);
    bool allowed = scope == 0 || (scope < 3 && vp_has_capability(CAP_SYS_PTRACE));
    return vp_finding("ptrace_scope", warn_if(!allowed),
                      scope < 3 ? VP_REMEDY("run as root, or: sudo sysctl kernel.yama.ptrace_scope=0",
                                            "sysctl kernel.yama.ptrace_scope=0")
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
        check_event("pmu", "cycles", VP_STATUS_WARN, vp_platform().pmu_remedy,
                    "record uses cpu-clock in their place"),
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
