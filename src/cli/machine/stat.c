#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>

#include "base/arena.h"
#include "base/clock.h"
#include "base/file.h"
#include "cli/command.h"
#include "cli/guest_kinds.h"
#include "cli/machine/stat_print.h"
#include "perfabi/access.h"
#include "perfabi/event_names.h"
#include "perfabi/platform.h"
#include "record/workload.h"
#include "store/output.h"

#define LIVENESS_INTERVAL (100 * VP_MILLISECOND)

static const char default_events[] = "task-clock,context-switches,cpu-migrations,page-faults,cycles,"
                                     "instructions,branches,branch-misses";

struct settings {
    vp_words event_lists, pid_lists;
    const char *guest, *cpu_list, *output;
    bool all, by_cpu, json;
    uint64_t interval, duration;
    char **command;

    vp_ids pids;
    struct vp_cpuset cpus;
    struct vp_count_target target;
    struct vp_workload workload;
    struct vp_arena copies;
    struct vp_stat stat;
    struct vp_output file;
};

#define AT(field) .offset = offsetof(struct settings, field)

static const struct vp_option options[] = {
    {"event", 'e', VP_OPTION_LIST, AT(event_lists), "EVENT", .help = "what to count; see virtprof list"},
    {"all-cpus", 'a', VP_OPTION_FLAG, AT(all), .help = "the whole system"},
    {"pid", 'p', VP_OPTION_LIST, AT(pid_lists), "PID,...",
     .help = "these processes, with their threads and children"},
    {"guest", 0, VP_OPTION_TEXT, AT(guest), "SPEC", .help = "the process of a kvm:, libvirt: or qemu: guest"},
    {"cpu", 'C', VP_OPTION_TEXT, AT(cpu_list), "CPUS", .help = "only on these CPUs; alone, it implies -a"},
    {"per-cpu", 'A', VP_OPTION_FLAG, AT(by_cpu), .help = "each CPU's counts apart"},
    {"interval", 'I', VP_OPTION_SECONDS, AT(interval), "MS",
     "print the counts this often: milliseconds, or as in 2s", .least = 10 * VP_MILLISECOND,
     .unit = VP_MILLISECOND},
    {"duration", 0, VP_OPTION_SECONDS, AT(duration), "SECS", "stop after this long", .least = VP_MILLISECOND},
    {"json", 0, VP_OPTION_FLAG, AT(json), .help = "print JSON; with -I, one line for each interval"},
    {"output", 'o', VP_OPTION_TEXT, AT(output), "FILE",
     .help = "print there, apart from the command's own output"},
    {0},
};

static void free_settings(struct settings *settings)
{
    vp_workload_abandon(&settings->workload);
    vp_output_drop(&settings->file);
    vp_stat_free(&settings->stat);
    vp_arena_free(&settings->copies);
    vp_vec_free(&settings->target.threads);
    vp_vec_free(&settings->pids);
    vp_vec_free(&settings->pid_lists);
    vp_vec_free(&settings->event_lists);
}

static bool find_processes(struct settings *settings, struct vp_err *err)
{
    if (!vp_parse_pid_lists(&settings->pid_lists, &settings->pids, err))
        return false;
    VP_EACH (pid, &settings->pids) {
        if (!vp_proc_is_alive(*pid))
            return vp_fail(err, VP_E_GONE, "see what is running with ps", "there is no process %u", *pid);
        *pid = vp_proc_process_of(*pid);
    }
    return !settings->guest || vp_vec_push(&settings->pids, vp_guest_process(settings->guest, err)) != 0;
}

static int compare_ids(const void *left, const void *right)
{
    return VP_COMPARE(*(const uint32_t *)left, *(const uint32_t *)right);
}

static void find_threads(struct settings *settings)
{
    VP_FREED vp_ids family = {0};
    VP_EACH (pid, &settings->pids)
        vp_vec_push(&family, *pid);
    vp_proc_add_descendants(&family);
    vp_vec_sort(&family, compare_ids);
    VP_EACH (pid, &family)
        if (pid == family.at || *pid != pid[-1])
            vp_proc_threads(*pid, &settings->target.threads);
}

static bool choose_target(struct settings *settings, struct vp_err *err)
{
    struct vp_count_target *target = &settings->target;
    int targets = settings->all + (settings->pid_lists.count > 0) + (settings->guest != NULL);
    if (targets > 1)
        return vp_fail(err, VP_E_USAGE, "give one of them", "-a, -p and --guest exclude each other");
    if (!targets && !settings->command[0] && !settings->cpu_list)
        return vp_fail(err, VP_E_USAGE,
                       "give a command, -p PID, -a or --guest SPEC, as in: virtprof stat -- make",
                       "there is nothing to count");
    struct vp_cpuset online;
    vp_cpuset_online(&online);
    if (settings->cpu_list && !vp_cpuset_parse(settings->cpu_list, &settings->cpus))
        return vp_fail(err, VP_E_USAGE, "write them as in 0-3,8", "'%s' is not a list of CPUs",
                       settings->cpu_list);
    for (uint32_t cpu = 0; cpu < VP_MAX_CPUS; cpu++) {
        bool wanted = vp_cpuset_has(settings->cpu_list ? &settings->cpus : &online, cpu);
        if (wanted && !vp_cpuset_has(&online, cpu))
            return vp_fail(err, VP_E_USAGE, "see /sys/devices/system/cpu/online", "CPU %u is not online",
                           cpu);
        if (wanted && settings->by_cpu)
            vp_vec_push(&settings->stat.cpus, cpu);
    }
    if (!settings->by_cpu)
        vp_vec_push(&settings->stat.cpus, VP_NO_CPU);
    *target = (struct vp_count_target){.cpus = settings->cpu_list ? &settings->cpus : NULL,
                                       .by_cpu = settings->by_cpu};
    if (!find_processes(settings, err) ||
        (settings->command[0] && !vp_workload_fork(&settings->workload, settings->command, NULL, err)))
        return false;
    target->from_exec = !targets && settings->command[0];
    if (target->from_exec)
        vp_vec_push(&target->threads, (uint32_t)settings->workload.child.pid);
    else if (settings->pids.count > 0)
        find_threads(settings);
    return settings->pids.count == 0 || target->threads.count > 0 ||
           vp_fail(err, VP_E_GONE, NULL, "process %u has ended", settings->pids.at[0]);
}

static bool open_events(struct settings *settings, struct vp_err *err)
{
    vp_raise_file_limit();
    if (settings->event_lists.count == 0)
        vp_vec_push(&settings->event_lists, default_events);
    VP_EACH (list, &settings->event_lists) {
        char *rest = vp_arena_copy(&settings->copies, *list, strlen(*list));
        for (const char *event; (event = vp_perf_counter_next(&rest));) {
            struct vp_counted_event *counting =
                vp_vec_push(&settings->stat.events, vp_new(struct vp_counted_event));
            if (!vp_counted_event_open(counting, event, &settings->target, err))
                return false;
        }
    }
    return true;
}

static void enable_all(const struct settings *settings, bool enable)
{
    VP_EACH (counting, &settings->stat.events)
        vp_counted_event_enable(*counting, enable);
}

static bool is_over(struct settings *settings)
{
    bool any_alive = settings->pids.count == 0;
    VP_EACH (pid, &settings->pids)
        any_alive |= vp_proc_is_alive(*pid);
    return !any_alive || (settings->command[0] && vp_workload_ended(&settings->workload, false));
}

/* True if a signal asks us to stop. The terminal sends its Ctrl-C to the command too; a kill reaches only us.
 */
static bool wait_until(const struct settings *settings, int signals, uint64_t deadline)
{
    struct timespec timeout = vp_until(deadline);
    struct signalfd_siginfo signal;
    if (ppoll(&(struct pollfd){signals, POLLIN, 0}, 1, &timeout, NULL) <= 0 ||
        read(signals, &signal, sizeof signal) != sizeof signal || signal.ssi_signo == SIGCHLD)
        return false;
    if (settings->workload.child.pid && signal.ssi_code != SI_KERNEL)
        kill(settings->workload.child.pid, (int)signal.ssi_signo);
    return true;
}

static bool count(struct settings *settings, struct vp_err *err)
{
    sigset_t handled = vp_block_signals((int[]){SIGINT, SIGTERM, SIGCHLD, 0});
    VP_CLOSED int signals = signalfd(-1, &handled, SFD_CLOEXEC);
    if (signals < 0)
        return vp_fail_errno(err, "raise the limit on open files (ulimit -n)", "cannot watch for signals");
    if (!settings->target.from_exec)
        enable_all(settings, true);
    uint64_t began = vp_now(), step = settings->interval;
    uint64_t end = settings->duration ? began + settings->duration : UINT64_MAX,
             due = step ? began + step : UINT64_MAX;
    if (settings->command[0] && !vp_workload_release(&settings->workload, err))
        return false;
    bool interrupted = false;
    while (!interrupted && !is_over(settings) && vp_now() < end && !ferror(settings->stat.out)) {
        if (step && vp_now() >= due) {
            vp_stat_print(&settings->stat, vp_now() - began);
            if (!vp_output_publish(&settings->file, err))
                return false;
            due += (vp_now() - due) / step * step + step;
        }
        uint64_t look = vp_now() + (settings->pids.count > 0 ? LIVENESS_INTERVAL : 100 * LIVENESS_INTERVAL);
        interrupted = wait_until(settings, signals, VP_MIN(VP_MIN(end, due), look));
    }
    enable_all(settings, false);
    vp_stat_print(&settings->stat, vp_now() - began);
    if (settings->workload.child.pid && !vp_workload_ended(&settings->workload, false)) {
        if (!interrupted)
            kill(settings->workload.child.pid, SIGTERM);
        settings->workload.status = 0;
    }
    return true;
}

/* False if nothing at all was counted. */
static bool explain(const struct vp_stat *stat)
{
    bool any_works = false, pmu = false, denied = false;
    VP_EACH (counting, &stat->events) {
        enum vp_verdict verdict = (*counting)->proof.verdict;
        any_works |= verdict == VP_EVENT_WORKS;
        denied |= verdict == VP_EVENT_DENIED;
        pmu |= verdict == VP_EVENT_LIES || strcmp((*counting)->proof.fault, "no PMU") == 0;
    }
    if (pmu)
        vp_say("for working counters, %s", vp_platform().pmu_remedy);
    if (denied || !vp_perf_may_see_kernel())
        vp_say("what happens in the kernel is left out; %s", vp_paranoid_remedy(1));
    return any_works;
}

static int run(char **arguments)
{
    VP_SCOPED(free_settings) struct settings settings = {.file.fd = -1};
    struct vp_stat *stat = &settings.stat;
    struct vp_err err;
    bool ok = vp_parse_options(&vp_command_stat, arguments, &settings, &settings.command, &err) &&
              choose_target(&settings, &err) && open_events(&settings, &err);
    stat->json = settings.json;
    stat->by_interval = settings.interval > 0;
    struct vp_output *output = &settings.file;
    ok = ok && (!settings.output ||
                vp_output_open(output, settings.output, (struct vp_output_style){.mode = 0666}, &err));
    stat->out = output->fd >= 0 ? vp_output_stream(output) : stdout;
    ok = ok && count(&settings, &err);
    vp_say_if_crashed(&settings.workload);
    if (ok && vp_say_if_never_started(&settings.workload) && vp_output_displaces(output)) {
        vp_say("%s is left as it was", output->path);
        return settings.workload.status;
    }
    if (!ok || !vp_output_close(output, &err)) {
        int status = vp_print_error(&err);
        return settings.workload.failed_to_start ? settings.workload.status : status;
    }
    return !explain(stat) && settings.workload.status == 0 ? VP_EXIT_FAILURE : settings.workload.status;
}

const struct vp_command vp_command_stat = {
    .name = "stat",
    .summary = "count events of a command, processes, the whole system or a guest",
    .usage = "[-e EVENT]... [--json] [-a | -p PID | --guest SPEC] [-- COMMAND [ARG]...]",
    .description = "Each event is tried out first: one that is missing or lies is marked, and has no value.\n"
                   "With -a, -p or --guest, a command only sets how long to count.\n",
    .examples = "  virtprof stat -- make\n"
                "  virtprof stat -a --per-cpu -I 1000 -e cycles,instructions\n"
                "  virtprof stat --guest libvirt:web -e cycles:G,cycles:H,kvm:kvm_exit --duration 5\n",
    .options = options,
    .run = run,
};
