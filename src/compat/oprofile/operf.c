/* operf: records a command, a process or the system into a session. */
#include <fcntl.h>
#include <signal.h>

#include "base/child.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "base/trust.h"
#include "compat/oprofile/daemon.h"
#include "compat/oprofile/recording.h"
#include "compat/oprofile/session.h"
#include "history/folder.h"
#include "record/workload.h"

enum { RECORDING_FAILED = 2 };
#define LOOK_INTERVAL (250 * VP_MILLISECOND)

struct operf {
    struct op_settings settings;
    const char *pid;
    bool system_wide, append;
    char **command;
    const char *session; /* where the recorder writes: samples/current, or a draft of it */
    bool is_draft;
};

/* -1: go on. */
static int parse(struct operf *operf, int argc, char **argv)
{
    static const struct option options[] = {{"system-wide", 0, 0, 's'},
                                            {"pid", 1, 0, 'p'},
                                            {"events", 1, 0, 'e'},
                                            {"callgraph", 0, 0, 'g'},
                                            {"vmlinux", 1, 0, 'k'},
                                            {"separate-thread", 0, 0, 't'},
                                            {"separate-cpu", 0, 0, 'c'},
                                            {"session-dir", 1, 0, 'd'},
                                            {"append", 0, 0, 'a'},
                                            {"lazy-conversion", 0, 0, 'l'},
                                            {"verbose", 1, 0, 'V'},
                                            {"version", 0, 0, 'v'},
                                            {"help", 0, 0, 'h'},
                                            {"usage", 0, 0, 'u'},
                                            {0}};
    struct op_settings *settings = &operf->settings;
    struct vp_err err;
    for (int letter; (letter = op_next_option(argc, argv, "+sp:e:gk:tcd:alV:vhu", options)) != -1;) {
        const char *setting = letter == 'e'   ? "--event"
                              : letter == 'k' ? "--vmlinux"
                              : letter == 'd' ? "--session-dir"
                              : letter == 'V' ? "--verbose"
                                              : NULL;
        if (setting && !op_settings_set(settings, setting, optarg, &err))
            return op_print_error(&err);
        if (letter == 'v')
            return op_print_version(stdout);
        if (strchr("hu?", letter))
            return letter == '?' ? op_print_usage() : op_print_help(stdout);
        operf->system_wide |= letter == 's';
        operf->append |= letter == 'a';
        operf->pid = letter == 'p' ? optarg : operf->pid;
        settings->separate |= letter == 't' ? OP_SEPARATE_THREAD : letter == 'c' ? OP_SEPARATE_CPU : 0;
    }
    operf->command = argv[optind] ? argv + optind : NULL;
    return operf->system_wide + (operf->pid != NULL) + (operf->command != NULL) == 1 ? -1 : op_print_usage();
}

static const char *session_named(const struct operf *operf, const char *name)
{
    return op_keep("%s/samples/%s", op_session_dir(&operf->settings), name);
}

static const char *profile_of(const struct operf *operf, struct op_recording *recording)
{
    return op_keep("%s%s", operf->session, strrchr(recording->profile, '/'));
}

/* The draft becomes the current session, and that one the previous. */
static bool publish(struct operf *operf, struct vp_err *err)
{
    const char *current = session_named(operf, "current"), *previous = session_named(operf, "previous");
    if (!operf->is_draft)
        return true;
    if (vp_folder_has_samples(current)) {
        op_session_clear(previous);
        rename(current, previous);
    } else {
        op_session_clear(current);
    }
    if (rename(operf->session, current) != 0)
        return vp_fail_errno(err, "remove the other files in it, or give --session-dir",
                             "cannot replace %s with %s", current, operf->session);
    operf->session = current;
    operf->is_draft = false;
    return true;
}

static void discard(const struct operf *operf)
{
    if (operf->is_draft)
        op_session_clear(operf->session);
    rmdir(operf->session);
}

static bool holds_samples(const char *profile)
{
    struct op_statistics statistics = {0};
    op_statistics_add(&statistics, profile);
    vp_vec_free(&statistics.cpus);
    return statistics.samples > 0;
}

static bool start(struct operf *operf, struct op_recording *recording, pid_t workload, int log,
                  struct vp_err *err)
{
    const char *session_dir = op_session_dir(&operf->settings), *current = session_named(operf, "current");
    /* Those that only append may run side by side: each locks a byte of its own. */
    if (!vp_lock_as_writer(log, operf->append ? getpid() : 0, operf->append) ||
        (!operf->append && op_daemon_pid(session_dir)))
        return vp_fail(err, VP_E_SYSTEM, "wait for it to end, or give another --session-dir",
                       "another operf, or oprofiled, is recording into %s", session_dir);
    operf->is_draft = !operf->append;
    operf->session = operf->append ? current : session_named(operf, op_keep(".operf-%d", getpid()));
    uint64_t number = (uint64_t)workload;
    if (operf->pid && !vp_parse_number(operf->pid, 1, INT32_MAX, &number))
        return vp_fail(err, VP_E_USAGE, NULL, "'%s' is not a process id", operf->pid);
    struct vp_plan target = {.scope = VP_PERF_SYSTEM};
    uint32_t pid = (uint32_t)number;
    if (!operf->system_wide)
        target = (struct vp_plan){.scope = VP_PERF_PROCESSES, .pids = {&pid, 1, 1}};
    if (op_recording_start(recording, &operf->settings, &target, operf->session, log, err) &&
        (vp_folder_has_samples(current) || publish(operf, err)))
        return true;
    op_recording_stop(recording, log);
    discard(operf);
    return false;
}

/* Until the command or the recorder ends, or a signal says so. True for a signal. */
static bool wait_for_end(struct operf *operf, const sigset_t *signals, struct op_recording *recording,
                         struct vp_workload *workload)
{
    for (bool looks = operf->is_draft;
         operf->command ? !vp_workload_ended(workload, false) : !vp_child_peek(&recording->recorder.child);) {
        if (looks && holds_samples(profile_of(operf, recording))) {
            publish(operf, &(struct vp_err){0}); /* a failure comes again at the end, and is told then */
            looks = false;
        }
        siginfo_t signal;
        struct timespec interval = vp_timespec(LOOK_INTERVAL);
        if (sigtimedwait(signals, &signal, looks ? &interval : NULL) < 0 || signal.si_signo == SIGCHLD)
            continue;
        if (workload->child.pid && signal.si_code != SI_KERNEL) /* the terminal has told it too */
            kill(workload->child.pid, signal.si_signo);
        return true;
    }
    return false;
}

static void write_statistics(const struct operf *operf, const char *profile, int log)
{
    struct op_statistics statistics = {.dumps = 1};
    op_statistics_add(&statistics, profile);
    op_statistics_save(&statistics, operf->session);
    FILE *out = fdopen(dup(log), "a");
    if (out) {
        op_statistics_print(&statistics, out, true);
        fclose(out);
    }
    if (statistics.samples == 0)
        op_say("operf: there are no samples: the target used too little CPU time; run it for longer, or "
               "lower the count");
    vp_vec_free(&statistics.cpus);
}

static int record(struct operf *operf, struct vp_workload *workload, int log)
{
    struct vp_err err;
    struct op_recording recording;
    sigset_t signals = vp_block_signals((int[]){SIGINT, SIGTERM, SIGCHLD, 0});
    if (!start(operf, &recording, workload->child.pid, log, &err))
        return op_print_error(&err);
    if (recording.timer_reason)
        op_say("operf: %s", recording.timer_reason);
    if (!operf->command)
        printf("operf: Press Ctl-c or 'kill -SIGINT %d' to stop profiling\n", getpid());
    fflush(stdout);
    op_say("operf: Profiler started");
    bool ran = !operf->command || vp_workload_release(workload, &err);
    bool interrupted = ran && wait_for_end(operf, &signals, &recording, workload),
         recorded = op_recording_stop(&recording, log);
    ran = ran && !vp_workload_never_started(workload, &err);
    bool failed = !ran || (operf->command && !interrupted && workload->status != 0);
    char how[64];
    if (!ran)
        op_print_error(&err);
    else if (vp_crashed(workload->child.status))
        op_say("operf: profiled app %s", vp_how_it_ended(how, workload->child.status));
    else if (failed)
        op_say("operf: profiled app exited with the following status: %d", workload->status);
    if (!recorded)
        op_error("the recording failed: the recorder %s; see %s",
                 vp_how_it_ended(how, recording.recorder.child.status), session_named(operf, "operf.log"));
    if (operf->is_draft &&
        (!ran || ((failed || !recorded) && !holds_samples(profile_of(operf, &recording))))) {
        discard(operf);
        op_say("operf: nothing was recorded, so %s is left as it was", session_named(operf, "current"));
    } else if (publish(operf, &err)) {
        write_statistics(operf, profile_of(operf, &recording), log);
    } else {
        recorded = !op_print_error(&err);
    }
    free(recording.profile);
    fputs("\nProfiling done.\n", stderr);
    return !recorded ? RECORDING_FAILED : failed;
}

int op_perf_main(int argc, char **argv)
{
    static struct operf operf = {
        .settings = {.values = {[OP_SESSION] = OP_OWN_SESSION_DIR, [OP_VMLINUX] = "/proc/kallsyms"},
                     .separate = OP_SEPARATE_LIB | OP_SEPARATE_KERNEL}};
    int status = parse(&operf, argc, argv);
    if (status >= 0)
        return status;
    struct vp_err err;
    VP_SCOPED(vp_workload_abandon) struct vp_workload workload = {0};
    if (operf.command && !vp_workload_fork(&workload, operf.command, NULL, &err))
        return op_print_error(&err);
    const char *samples = op_keep("%s/samples", op_session_dir(&operf.settings));
    VP_CLOSED int log = op_make_folders(samples)
                            ? vp_open_in_place(op_keep("%s/operf.log", samples), O_RDWR | O_APPEND, 0644)
                            : -1;
    if (log >= 0)
        return record(&operf, &workload, log);
    vp_err_set_errno(&err, NULL, "cannot write to %s", samples);
    return op_print_error(&err);
}
