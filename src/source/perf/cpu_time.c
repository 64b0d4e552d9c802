#include "source/perf/cpu_time.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "source/perf/proc_stat.h"

/* Without interrupts, whose samples on an idle CPU are the idle task's. */
static struct vp_cpu_time read_system(const struct vp_cpuset *wanted)
{
    struct vp_cpu_time sum = {0};
    VP_FREED char *text = vp_proc_stat();
    struct vp_stat_line line;
    for (char *rest = text; vp_proc_stat_next(&rest, &line);)
        if (line.cpu == VP_ALL_CPUS ? !wanted : wanted && vp_cpuset_has(wanted, (uint32_t)line.cpu))
            sum = (struct vp_cpu_time){.user = sum.user + line.user,
                                       .kernel = sum.kernel + line.kernel,
                                       .busy = sum.busy + line.user + line.kernel + line.steal,
                                       .steal = sum.steal + line.steal,
                                       .is_known = true};
    return sum;
}

/* Its own time, and that of the children which it has reaped. */
static bool add_process(struct vp_cpu_time *sum, uint32_t pid)
{
    enum { FIELDS_BEFORE_TIMES = 11 }; /* after the name, which may hold any character */
    VP_FREED char *text = vp_read_textf(4096, "/proc/%u/stat", pid);
    char *at = text ? strrchr(text, ')') : NULL;
    for (int i = 0; at && i <= FIELDS_BEFORE_TIMES; i++)
        at = strchr(at + 1, ' ');
    for (int i = 0; at && i < 2; i++) {
        sum->user += vp_next_ticks(&at);
        sum->kernel += vp_next_ticks(&at);
    }
    return at != NULL;
}

/* Parents are read first, so that a child which is reaped meanwhile is not counted twice. */
static void add_family(struct vp_cpu_time *sum, struct vp_targets *targets, uint64_t now)
{
    const struct rusage *reaped = targets->events->options->reaped;
    sum->user = reaped ? vp_nanoseconds_of(reaped->ru_utime) : 0;
    sum->kernel = reaped ? vp_nanoseconds_of(reaped->ru_stime) : 0;
    VP_FREED vp_ids pids = vp_family_processes(&targets->family, now);
    VP_EACH (pid, &pids)
        if (!add_process(sum, *pid) && errno == ENOENT)
            vp_family_lose(&targets->family, *pid, now);
}

static bool add_cgroup(struct vp_cpu_time *sum, int folder)
{
    VP_FREED char *text = vp_read_textf(64 * VP_KIB, "/proc/self/fd/%d/cpu.stat", folder);
    if (!text || !strstr(text, "user_usec ") || !strstr(text, "system_usec "))
        return false;
    sum->user = vp_number_after(text, "user_usec ", 10) * VP_MICROSECOND;
    sum->kernel = vp_number_after(text, "system_usec ", 10) * VP_MICROSECOND;
    return true;
}

struct vp_cpu_time vp_cpu_time_of(struct vp_targets *targets, uint64_t now)
{
    const struct vp_perf_options *options = targets->events->options;
    struct vp_cpu_time system = read_system(options->cpus),
                       own = {.busy = system.busy, .steal = system.steal};
    if (options->scope == VP_PERF_SYSTEM)
        return system;
    if (options->cpus || options->scope == VP_PERF_GUESTS_ONLY)
        return own;
    own.is_known = options->scope != VP_PERF_CGROUP || add_cgroup(&own, targets->cgroups.at[0].fd);
    if (options->scope != VP_PERF_CGROUP)
        add_family(&own, targets, now);
    return own;
}
