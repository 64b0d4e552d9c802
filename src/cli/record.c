#include <fcntl.h>
#include <inttypes.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/record_plan.h"
#include "record/recorder.h"
#include "store/collision.h"
#include "store/output.h"

static bool progress_shown;

static void clear_progress(void)
{
    if (progress_shown)
        fputs("\r\033[K", stderr);
    progress_shown = false;
}

static void show_progress(const struct vp_progress *progress)
{
    /* A background job keeps off the terminal. */
    pid_t foreground = tcgetpgrp(STDERR_FILENO);
    if (foreground > 0 && foreground != getpgrp())
        return;
    char size[24];
    fprintf(stderr, "\r\033[K%.0f s: %" PRIu64 " samples, %" PRIu64 " lost, %s (Ctrl-C stops)\r",
            vp_seconds(progress->elapsed), progress->samples, progress->lost,
            vp_text_size(size, progress->bytes));
    progress_shown = true;
}

static void show_note(const char *machine, const struct vp_note *note)
{
    clear_progress();
    vp_say("%s%s%s%s%s%s", machine ? "guest " : "", machine ? machine : "", machine ? ": " : "", note->text,
           *note->remedy ? "; " : "", note->remedy);
}

static void show_counter(const struct vp_counter *counter)
{
    VP_FREED char *rate = counter->period ? vp_format("every %" PRIu64 " events", counter->period)
                                          : vp_format("at %" PRIu64 " Hz", counter->frequency);
    clear_progress();
    if (counter->missed)
        vp_say("%s shared the PMU's counters, and had one for %.0f%% of the time; its counts are scaled",
               counter->name, 100 - 100.0 * (double)counter->missed / VP_MILLION);
    else if (*counter->fallback_reason)
        vp_say("sampling %s %s, in place of %s: %s", counter->name, rate, counter->requested,
               counter->fallback_reason);
    else
        vp_say("sampling %s %s", counter->name, rate);
}

static char *command_line(char **arguments)
{
    struct vp_buffer line = {0};
    vp_buffer_put(&line, "virtprof record", strlen("virtprof record"));
    for (; *arguments && line.count < 4096; arguments++) {
        vp_buffer_put(&line, " ", 1);
        vp_buffer_put(&line, *arguments, strnlen(*arguments, 1024));
    }
    return vp_buffer_text(&line);
}

static void show_summary(const struct vp_record_plan *plan, const struct vp_progress *totals)
{
    char size[24];
    VP_FREED char *lost =
        totals->lost ? vp_format(" (%" PRIu64 " lost: see virtprof info)", totals->lost) : NULL;
    vp_say("%" PRIu64 " samples%s in %.1f s, written to %s (%s)", totals->samples, lost ? lost : "",
           vp_seconds(totals->elapsed), plan->output, vp_text_size(size, totals->bytes));
    if (totals->samples == 0 && totals->lost == 0)
        vp_say("the profile is empty: the target used too little CPU time, or as said above; record for "
               "longer or raise -F");
}

/* To `stream`, and quietly, unless that is -1. */
static bool record_to_file(struct vp_record_plan *plan, char **arguments, int stream, struct vp_err *err)
{
    VP_SCOPED(vp_output_drop) struct vp_output output = {.fd = stream, .path = "the stream"};
    VP_SCOPED(vp_output_drop) struct vp_output event_log = {.fd = -1};
    if ((plan->save_events && !vp_output_create(&event_log, plan->save_events, err)) ||
        (stream < 0 && !vp_output_create(&output, plan->output, err)))
        return false;
    VP_FREED char *line = command_line(arguments);
    const char *terminal = getenv("TERM");
    bool live = stream < 0 && isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0);
    struct vp_recorder_options options = vp_record_plan_recorder_options(plan);
    options.output = output.fd;
    options.event_log = event_log.fd;
    options.drafts[0] = &output;
    options.drafts[1] = &event_log;
    options.command_line = line;
    options.urgent = !plan->replay && !plan->all_guests && plan->guests.count == 0;
    options.display = (struct vp_recorder_display){show_note, show_counter, live ? show_progress : NULL};
    struct vp_progress totals = {0};
    bool recorded = vp_record(&options, &totals, err);
    clear_progress();
    if (!recorded) {
        /* What little there is stays, where it takes no other file's place. */
        if (totals.elapsed > 0 && !plan->workload.failed_to_start && !vp_output_displaces(&output))
            output.published = true;
        return false;
    }
    vp_say_if_crashed(&plan->workload);
    bool in_vain =
        vp_say_if_never_started(&plan->workload) || (totals.samples == 0 && plan->workload.status != 0);
    if (in_vain && (vp_output_displaces(&output) || vp_output_displaces(&event_log))) {
        vp_say("nothing was recorded, so %s is left as it was",
               vp_output_displaces(&output) ? output.path : event_log.path);
        return true;
    }
    if (!vp_output_close(&output, err) || !vp_output_close(&event_log, err))
        return false;
    if (stream < 0)
        show_summary(plan, &totals);
    return true;
}

int vp_record_to_stream(struct vp_record_plan *plan, char **arguments, int stream)
{
    struct vp_err err;
    if (record_to_file(plan, arguments, stream, &err))
        return plan->workload.status;
    /* The reader has gone, and has nothing to learn from that. */
    if (err.kind != VP_E_GONE || plan->workload.failed_to_start)
        vp_print_error(&err);
    return plan->workload.failed_to_start ? plan->workload.status : VP_EXIT_FAILURE;
}

/* A command must not write into the profile, so it gets standard error in place of such a standard output. */
static bool open_plan(struct vp_record_plan *plan, struct vp_err *err)
{
    if (!vp_same_output(plan->output, "-") && !(plan->save_events && vp_same_output(plan->save_events, "-")))
        return vp_record_plan_open(plan, err);
    VP_CLOSED int own = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (own < 0 || dup2(STDERR_FILENO, STDOUT_FILENO) < 0)
        return vp_fail_errno(err, NULL, "cannot send the command's output to standard error");
    bool opened = vp_record_plan_open(plan, err);
    dup2(own, STDOUT_FILENO);
    return opened;
}

static int run(char **arguments)
{
    VP_SCOPED(vp_record_plan_free) struct vp_record_plan plan = {0};
    struct vp_err err;
    if (vp_record_plan_parse(&plan, &vp_command_record, arguments, &err) && open_plan(&plan, &err) &&
        record_to_file(&plan, arguments, -1, &err))
        return plan.workload.status;
    int status = vp_print_error(&err);
    if (plan.workload.child.pid && !plan.workload.held) {
        vp_record_plan_close_sources(&plan);
        vp_say("the recording has stopped; waiting for %s to finish", plan.workload.program);
        vp_workload_ended(&plan.workload, true);
        return status;
    }
    return plan.workload.failed_to_start ? plan.workload.status : status;
}

const struct vp_command vp_command_record = {
    .name = "record",
    .summary = "sample a command, processes, the whole system or guests into a profile",
    .usage = "[OPTION]... [-- COMMAND [ARG]...]",
    .description =
        "Records until the command or the processes end, --duration passes, or Ctrl-C.\n"
        "With -a, -p or --cgroup, a command only sets how long to record.\n"
        "With --guest and no other target, only the guests are recorded.\n\n"
        "SPEC is kvm:PID, libvirt:DOMAIN, qemu:QMP_SOCKET, xen:DOMAIN, agent:unix:PATH or\n"
        "agent:vsock:PORT, then after commas:\n"
        "  name=NAME    what reports call the guest\n"
        "  kernel=FILE  its vmlinux, vmlinuz, System.map or ELF program, where memory is not enough\n"
        "  root=DIR     a copy of its files, for symbols that it has not cached\n"
        "  xen=FILE     xen-syms, for a guest that is a Xen host\n\n"
        "In a Xen dom0, SPEC is xen:DOMAIN or agent:xen:DOMAIN, and an EVENT may be Xenoprof's:\n"
        "xen:NAME[:PERIOD[:UNIT_MASK[:KERNEL[:USER]]]].\n",
    .examples = "  virtprof record -- make -j8\n"
                "  virtprof record -p 1234 --duration 10\n"
                "  virtprof record -a --all-guests --duration 30\n"
                "  virtprof record -a --guest qemu:/run/web.qmp,name=web --duration 30\n",
    .options = vp_record_options,
    .run = run,
};
