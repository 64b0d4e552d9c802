/* operf: records a command, a process or the system into a session. */
#include <fcntl.h>
#include <signal.h>

#include "base/file.h"
#include "base/trust.h"
#include "compat/oprofile/recording.h"
#include "compat/oprofile/session.h"
#include "record/child.h"
#include "record/folder.h"

enum { RECORDING_FAILED = 2 };

struct operf {
    struct op_settings settings;
    const char *pid;
    bool system_wide, append;
    char **command;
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

/* Once the new recording is known to work, so that a failure costs no earlier one. */
static bool rotate(const char *session_dir, const char *fresh, struct vp_err *err)
{
    const char *current = op_keep("%s/samples/current", session_dir),
               *previous = op_keep("%s/samples/previous", session_dir);
    if (vp_folder_has_samples(current)) {
        op_session_clear(previous);
        rename(current, previous);
    } else {
        op_session_clear(current);
    }
    return rename(fresh, current) == 0 ||
           vp_fail_errno(err, "remove the other files in it, or give --session-dir", "cannot replace %s",
                         current);
}

static bool start(struct operf *operf, struct op_recording *recording, pid_t child, int log,
                  struct vp_err *err)
{
    const char *session_dir = op_session_dir(&operf->settings);
    const char *session = operf->append ? op_keep("%s/samples/current", session_dir)
                                        : op_keep("%s/samples/.operf-%d", session_dir, getpid());
    const char *target[] = {operf->system_wide ? "-a" : "-p", operf->pid ? operf->pid : op_keep("%d", child)};
    if (op_recording_start(recording, &operf->settings, &(op_words){target, 2 - operf->system_wide, 2},
                           session, log, err) &&
        (operf->append || rotate(session_dir, session, err)))
        return true;
    op_recording_stop(recording);
    if (!operf->append)
        op_session_clear(session);
    rmdir(session);
    return false;
}

/* Until the command or the recorder ends, or a signal says so. True for a signal. */
static bool wait_for_end(const sigset_t *signals, const struct op_recording *recording,
                         struct vp_child *child, bool has_command)
{
    while (has_command ? !vp_child_ended(child, false) : !op_recording_ended(recording)) {
        siginfo_t signal;
        if (sigwaitinfo(signals, &signal) < 0 || signal.si_signo == SIGCHLD)
            continue;
        if (child->pid && signal.si_code != SI_KERNEL) /* the terminal has told it too */
            kill(child->pid, signal.si_signo);
        return true;
    }
    return false;
}

static void write_statistics(const struct operf *operf, const char *profile, int log)
{
    const char *current = op_keep("%s/samples/current", op_session_dir(&operf->settings));
    struct op_statistics statistics = {.dumps = 1};
    op_statistics_add(&statistics, op_keep("%s%s", current, strrchr(profile, '/')));
    op_statistics_save(&statistics, current);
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

static int record(struct operf *operf, struct vp_child *child, int log)
{
    struct vp_err err;
    struct op_recording recording;
    sigset_t signals = op_block_signals((int[]){SIGINT, SIGTERM, SIGCHLD, 0});
    if (!start(operf, &recording, child->pid, log, &err))
        return op_print_error(&err);
    if (recording.timer_reason)
        op_say("operf: %s", recording.timer_reason);
    if (!operf->command)
        printf("operf: Press Ctl-c or 'kill -SIGINT %d' to stop profiling\n", getpid());
    fflush(stdout);
    op_say("operf: Profiler started");
    usleep(20000); /* it starts its events just after its first chunk */
    bool ran = !operf->command || vp_child_release(child, &err) || !op_print_error(&err);
    bool interrupted = ran && wait_for_end(&signals, &recording, child, operf->command != NULL),
         recorded = op_recording_stop(&recording);
    write_statistics(operf, recording.profile, log);
    free(recording.profile);
    bool failed = !ran || (operf->command && !interrupted && child->status != 0);
    if (failed && ran)
        op_say("operf: profiled app exited with the following status: %d", child->status);
    if (!recorded)
        op_error("the recording failed; see %s/samples/operf.log", op_session_dir(&operf->settings));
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
    VP_SCOPED(vp_child_abandon) struct vp_child child = {.link = -1};
    if (operf.command && !vp_child_fork(&child, operf.command, &err))
        return op_print_error(&err);
    const char *samples = op_keep("%s/samples", op_session_dir(&operf.settings));
    VP_CLOSED int log = op_make_folders(samples)
                            ? vp_open_in_place(op_keep("%s/operf.log", samples), O_RDWR | O_APPEND, 0644)
                            : -1;
    if (log >= 0)
        return record(&operf, &child, log);
    vp_err_set_errno(&err, NULL, "cannot write to %s", samples);
    return op_print_error(&err);
}
