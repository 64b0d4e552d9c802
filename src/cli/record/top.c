/* The recorder runs in a process of its own, so that a slow terminal cannot cost samples, and writes to a
 * pipe. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/file.h"
#include "cli/record/options.h"
#include "cli/view/browse.h"
#include "object/cache.h"
#include "query/dispatch.h"
#include "query/live.h"
#include "session/background.h"
#include "store/output.h"
#include "view/text/text.h"

enum { SNAPSHOT_ROWS = 15, PIPE_SIZE = 1 << 20, READS_AT_ONCE = 64 };
/* The recorder writes about once a second. */
#define SLACK (300 * VP_MILLISECOND)

struct top {
    struct vp_record_settings record; /* first, for the options */
    uint64_t window, delay, limit;
    bool native, interactive, ended;
    struct vp_background recorder;
    int stream, messages;
    struct vp_output saved;
    struct vp_live *live;
};

#define AT(field) offsetof(struct top, field)

static const struct vp_option options[] = {
    {"window", 0, VP_OPTION_SECONDS, AT(window), "SECS", "how much of the past is shown (default 5)",
     .least = VP_SECOND},
    {"delay", 'd', VP_OPTION_SECONDS, AT(delay), "SECS", "the time between snapshots to a pipe (default 2)",
     .least = VP_SECOND},
    {"limit", 'n', VP_OPTION_NUMBER, AT(limit), "N",
     .help = "rows for each machine in a snapshot (default 15; 0 is all)"},
    {"native", 0, VP_OPTION_FLAG, AT(native), .help = VP_NATIVE_HELP},
    {.kind = VP_OPTION_GROUP,
     .group = vp_record_options,
     .help = "What to record (nothing is saved without -o)"},
    {0},
};

static volatile sig_atomic_t interrupted;

static void on_interrupt(int number)
{
    (void)number;
    interrupted = true;
}

static bool start_recorder(struct top *top, char **arguments, struct vp_err *err)
{
    int ends[2];
    if ((top->messages = memfd_create("messages", MFD_CLOEXEC)) < 0 || pipe2(ends, O_CLOEXEC) != 0)
        return vp_fail_errno(err, NULL, "cannot start the recorder");
    VP_CLOSED int theirs = ends[1];
    top->stream = ends[0];
    fcntl(top->stream, F_SETPIPE_SZ, PIPE_SIZE);
    VP_FREED char *line = vp_command_line("virtprof record", arguments, 4096);
    /* Under a display, the recorder's messages wait until the end, and a command neither takes keys nor
     * writes.
     */
    static const int none[] = {-1, -1, -1};
    top->record.plan.command_stdio = top->interactive ? none : NULL;
    struct vp_background_options how = {.plan = &top->record.plan,
                                        .command_line = line,
                                        .output = theirs,
                                        .say = vp_say,
                                        .stdio =
                                            top->interactive ? (int[]){-1, -1, top->messages} : VP_OUR_STDIO};
    return vp_background_start(&top->recorder, &how, err);
}

/* Waits for news, or a signal, and takes all that there is. */
static bool take_stream(struct top *top, struct vp_err *err)
{
    VP_SCOPED(vp_buffer_free) struct vp_buffer bytes = {0};
    for (int reads = 0; !top->ended && reads < READS_AT_ONCE &&
                        poll(&(struct pollfd){top->stream, POLLIN, 0}, 1, reads ? 0 : 500) > 0;
         reads++)
        top->ended = vp_read_some(top->stream, &bytes, PIPE_SIZE) == 0;
    /* Not before the first bytes, so that a recording that cannot start touches no file. */
    if (*top->record.output && bytes.count > 0) {
        if (top->saved.fd < 0 && !vp_output_create(&top->saved, top->record.output, err))
            return false;
        if (!vp_write_all(top->saved.fd, bytes.at, bytes.count))
            return vp_fail_errno(err, "free some space, or write elsewhere with -o", "cannot write %s",
                                 top->record.output);
    }
    if (!vp_live_feed(top->live, bytes.at, bytes.count, err))
        return false;
    /* Earlier samples come with the end of the recording, and may be of a command that failed to start. */
    return top->saved.fd < 0 || top->saved.published || vp_live_elapsed(top->live) < VP_SECOND - SLACK ||
           vp_live_profile(top->live)->total == 0 || vp_output_publish(&top->saved, err);
}

static const struct vp_profile *update(void *context, bool *ended, struct vp_err *err)
{
    struct top *top = context;
    bool ok = take_stream(top, err);
    *ended = top->ended;
    return ok ? vp_live_profile(top->live) : NULL;
}

static bool browse(struct top *top, struct vp_err *err)
{
    /* Until the first samples, a failure to start is told on the plain terminal. */
    while (!top->ended && !interrupted && vp_live_elapsed(top->live) == 0)
        if (!take_stream(top, err))
            return false;
    if (interrupted)
        return true;
    if (top->ended && vp_live_profile(top->live)->total == 0) {
        vp_say("the recording has ended with no samples to show");
        return true;
    }
    return vp_browse((struct vp_tui_options){.title = "virtprof top",
                                             .filter = &(struct vp_filter){0},
                                             .search = &(struct vp_search){.open_cached = vp_cache_open},
                                             .profile = vp_live_profile(top->live),
                                             .fd = top->stream,
                                             .update = update,
                                             .context = top},
                     err);
}

static void print_snapshot(struct top *top)
{
    const struct vp_profile *profile = vp_live_profile(top->live);
    VP_SCOPED(vp_labels_free) struct vp_labels labels = {.profile = profile};
    VP_SCOPED(vp_selection_free) struct vp_selection selection = vp_select(&labels, &(struct vp_filter){0});
    struct vp_table_spec spec = {
        {VP_KEY_MACHINE, VP_KEY_PROCESS, VP_KEY_IMAGE, VP_KEY_SYMBOL}, 4, VP_RELATION_NONE, 0};
    VP_SCOPED(vp_table_free) struct vp_table table = vp_table_build(&selection, &spec);
    VP_SCOPED(vp_account_free) struct vp_account account = vp_account_build(profile);
    printf("== at %.1f s: ", vp_seconds(vp_live_elapsed(top->live)));
    vp_print_report(stdout, &selection, &table, (struct vp_report_style){.limit = top->limit});
    vp_print_ledger_warning(stdout, "warning: ", profile, &account);
    putchar('\n');
    fflush(stdout);
}

static bool print_snapshots(struct top *top, struct vp_err *err)
{
    uint64_t printed = 0;
    for (bool stopping = false; !top->ended && !ferror(stdout);) {
        if (interrupted && !stopping)
            stopping = kill(top->recorder.child.pid, SIGTERM) == 0;
        if (!take_stream(top, err))
            return false;
        uint64_t elapsed = vp_live_elapsed(top->live);
        if (elapsed > printed && (top->ended || elapsed + SLACK >= printed + top->delay)) {
            print_snapshot(top);
            printed = elapsed;
        }
    }
    return true;
}

/* Gives the recorder's exit status, which is that of the command unless we cut it short. */
static int stop_recorder(struct top *top, bool *ok, struct vp_err *err)
{
    bool stopped = !top->ended;
    if (stopped) {
        kill(top->recorder.child.pid, SIGTERM);
        kill(top->recorder.child.pid, SIGCONT);
    }
    while (*ok && !top->ended)
        *ok = take_stream(top, err);
    vp_fd_drop(&top->stream);
    vp_background_finish(&top->recorder);
    int status = top->recorder.child.status;
    vp_copy_range(STDERR_FILENO, top->messages, 0, (uint64_t)lseek(top->messages, 0, SEEK_END));
    char how[64];
    if (WIFSIGNALED(status) && WTERMSIG(status) != SIGTERM && WTERMSIG(status) != SIGINT)
        vp_say("the recorder %s", vp_how_it_ended(how, status));
    const struct vp_background_report *report = &top->recorder.report;
    status = status == 0 ? report->workload.status : vp_shell_status(status);
    /* If we have failed, the recorder's own error is only that we closed its pipe. */
    if (*ok && report->err.kind != VP_E_NONE)
        status = vp_print_error(&report->err);
    if (report->workload.failed_to_start) {
        status = report->workload.status;
    } else if (report->err.kind == VP_E_NONE) {
        vp_say_if_crashed(&report->workload);
        vp_say_if_never_started(&report->workload);
    }
    return (stopped || interrupted || top->interactive) && (status == 128 + SIGTERM || status == 128 + SIGINT)
               ? VP_EXIT_OK
               : status;
}

static int show(struct top *top)
{
    static const int polite[] = {SIGINT, SIGTERM};
    for (size_t i = 0; i < VP_COUNT(polite); i++)
        sigaction(polite[i], &(struct sigaction){.sa_handler = on_interrupt}, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    struct vp_err err;
    top->live = vp_live_new(top->window, top->native);
    bool ok = (top->interactive ? browse : print_snapshots)(top, &err);
    int status = stop_recorder(top, &ok, &err);
    if (ok && vp_output_displaces(&top->saved) && status != 0 &&
        (vp_live_profile(top->live)->total == 0 ||
         vp_workload_never_started(&top->recorder.report.workload, &err)))
        vp_say("nothing was recorded, so %s is left as it was", top->record.output);
    else
        ok = ok && vp_output_close(&top->saved, &err);
    vp_output_drop(&top->saved);
    vp_live_free(top->live);
    return ok ? status : vp_print_error(&err);
}

static int run(char **arguments)
{
    struct top top = {.record = {.output = "", .everything_by_default = true},
                      .window = 5 * VP_SECOND,
                      .delay = 2 * VP_SECOND,
                      .limit = SNAPSHOT_ROWS,
                      .stream = -1,
                      .messages = -1,
                      .saved.fd = -1};
    top.interactive = vp_can_browse();
    struct vp_err err;
    bool ok = vp_record_settings_parse(&top.record, &vp_command_top, arguments, &err) &&
              vp_plan_check(&top.record.plan, &err) &&
              (strcmp(top.record.output, "-") != 0 ||
               vp_fail(&err, VP_E_USAGE, "give -o a file", "top's standard output is its display")) &&
              start_recorder(&top, arguments, &err);
    int status = ok ? show(&top) : vp_print_error(&err);
    vp_fd_drop(&top.messages);
    vp_record_settings_free(&top.record);
    return status;
}

const struct vp_command vp_command_top = {
    .name = "top",
    .summary = "watch the host and its guests live",
    .usage = "[OPTION]... [-- COMMAND [ARG]...]",
    .description = "With no target it shows what -a --all-guests records. Press ? for the keys.\n"
                   "To a pipe it prints a snapshot every few seconds.\n",
    .examples = "  sudo virtprof top\n"
                "  virtprof top -p 1234\n"
                "  virtprof top --guest qemu:/run/web.qmp --duration 60 >snapshots.txt\n",
    .options = options,
    .run = run,
};
