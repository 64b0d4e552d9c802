#include <inttypes.h>

#include "base/clock.h"
#include "base/text.h"
#include "cli/files/convert.h"
#include "cli/record/options.h"
#include "cli/view/page.h"
#include "store/collision.h"
#include "store/output.h"

struct settings {
    struct vp_record_settings record;
    const char *page;
};

static const struct vp_option record_options[] = {
    {.kind = VP_OPTION_GROUP, .group = vp_record_options},
    {"html", 0, VP_OPTION_TEXT, offsetof(struct settings, page), "FILE",
     .help = "also write the flame graph page"},
    {0},
};

static void show_progress(const struct vp_progress *progress)
{
    /* A background job keeps off the terminal. */
    pid_t foreground = tcgetpgrp(STDERR_FILENO);
    if (foreground > 0 && foreground != getpgrp())
        return;
    char size[24];
    VP_FREED char *line = vp_format("%.0f s: %" PRIu64 " samples, %" PRIu64 " lost, %s (Ctrl-C stops)\r",
                                    vp_seconds(progress->elapsed), progress->samples, progress->lost,
                                    vp_text_size(size, progress->bytes));
    vp_show_progress(line);
}

static void show_summary(const char *path, const struct vp_progress *totals)
{
    char size[24];
    bool is_named = strcmp(path, "virtprof.data") != 0 && vp_descriptor_named(path) < 0;
    VP_FREED char *lost = totals->lost ? vp_format(" (%" PRIu64 " lost: see virtprof info%s%s)", totals->lost,
                                                   is_named ? " -i " : "", is_named ? path : "")
                                       : NULL;
    vp_say("%" PRIu64 " samples%s in %.1f s, written to %s (%s)", totals->samples, lost ? lost : "",
           vp_seconds(totals->elapsed), path, vp_text_size(size, totals->bytes));
    if (totals->samples == 0 && totals->lost == 0)
        vp_say("the profile is empty: the target used too little CPU time, or as said above; record for "
               "longer, or " VP_RAISE_RATE);
}

/* Before the recording, so that a bad path costs none. */
static bool open_page(struct vp_output *page, const struct settings *settings,
                      const struct vp_output *profile, struct vp_err *err)
{
    const char *events = settings->record.save_events;
    VP_FREED char *old = vp_format("%s.old", profile->path);
    if (!profile->draft)
        return vp_fail(err, VP_E_USAGE, "name a file with -o",
                       "--html is made from the profile, which %s does not keep", profile->path);
    if (vp_same_output(settings->page, profile->path) || vp_same_output(settings->page, old) ||
        (events && vp_same_output(settings->page, events)))
        return vp_fail(err, VP_E_USAGE, "give the page another name",
                       "%s is already an output of this recording", settings->page);
    return vp_output_open(page, settings->page, (struct vp_output_style){VP_VIEW_STYLE, .binary = true}, err);
}

static bool write_page(struct vp_output *page, const char *profile, struct vp_err *err)
{
    VP_SCOPED(vp_input_free)
    struct vp_input input = {.path = profile, .saves_native = true, .filter.all_events = true};
    if (!vp_input_open(&input, err))
        return false;
    vp_write_page_of(vp_output_stream(page), NULL, &input, (struct vp_page){.title = input.profile.command});
    if (!vp_output_close(page, err))
        return false;
    vp_say("the flame graph is in %s; open it in a browser", page->path);
    return true;
}

static bool record_to_file(const struct settings *all, struct vp_session *session, char **arguments,
                           struct vp_err *err)
{
    const struct vp_record_settings *settings = &all->record;
    VP_SCOPED(vp_output_drop) struct vp_output page = {.fd = -1};
    const struct vp_workload *workload = &session->workload;
    VP_SCOPED(vp_output_drop) struct vp_output output = {.fd = -1};
    VP_SCOPED(vp_output_drop) struct vp_output event_log = {.fd = -1};
    if ((settings->save_events && !vp_output_create(&event_log, settings->save_events, err)) ||
        !vp_output_create(&output, settings->output, err) ||
        (all->page && !open_page(&page, all, &output, err)))
        return false;
    VP_FREED char *line = vp_command_line("virtprof record", arguments, 4096);
    struct vp_recorder_options options = vp_session_recorder_options(session);
    options.output = output.fd;
    options.event_log = event_log.fd;
    options.drafts[0] = &output;
    options.drafts[1] = &event_log;
    options.command_line = line;
    if (vp_is_terminal(STDERR_FILENO))
        options.display.progress = show_progress;
    struct vp_progress totals = {0};
    bool recorded = vp_record(&options, &totals, err);
    vp_show_progress(NULL);
    if (!recorded) {
        /* What was recorded before the failure is kept, unless that would displace another file. */
        if (totals.elapsed > 0 && !workload->failed_to_start && !vp_output_displaces(&output))
            output.published = true;
        return false;
    }
    vp_say_if_crashed(workload);
    bool in_vain = vp_say_if_never_started(workload) || (totals.samples == 0 && workload->status != 0);
    if (in_vain && (vp_output_displaces(&output) || vp_output_displaces(&event_log))) {
        vp_say("nothing was recorded, so %s is left as it was",
               vp_output_displaces(&output) ? output.path : event_log.path);
        return true;
    }
    if (!vp_output_close(&output, err) || !vp_output_close(&event_log, err))
        return false;
    show_summary(settings->output, &totals);
    return !all->page || write_page(&page, settings->output, err);
}

static void free_settings(struct settings *settings)
{
    vp_record_settings_free(&settings->record);
}

static bool is_stdout(const char *path)
{
    return path && vp_same_output(path, "-");
}

static int run(char **arguments)
{
    VP_SCOPED(free_settings) struct settings settings = {0};
    VP_SCOPED(vp_session_free) struct vp_session *session = NULL;
    struct vp_record_settings *record = &settings.record;
    struct vp_err err;
    if (!vp_record_settings_parse(record, &vp_command_record, arguments, &err) ||
        !(session = vp_session_new(&record->plan, vp_say, &err)))
        return vp_print_error(&err);
    /* If one of our files goes to standard output, the command's own output goes to standard error. */
    static const int aside[] = {STDIN_FILENO, STDERR_FILENO, STDERR_FILENO};
    if (is_stdout(record->output) || is_stdout(record->save_events) || is_stdout(settings.page))
        record->plan.command_stdio = aside;
    struct vp_workload *workload = &session->workload;
    if (vp_session_open(session, &err) && record_to_file(&settings, session, arguments, &err))
        return workload->status;
    int status = vp_print_error(&err);
    if (workload->child.pid && !workload->held) {
        vp_session_close(session);
        vp_say("the recording has stopped; waiting for %s to finish", workload->program);
        vp_workload_ended(workload, true);
    }
    return workload->failed_to_start ? workload->status : status;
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
        "  disk=IMAGE   a disk to read its programs from, in place of those of its VMM; or none\n"
        "  root=DIR     a copy of its files, for where its disks cannot be read\n"
        "  xen=FILE     xen-syms, for a guest that is a Xen host\n\n"
        "In a Xen dom0, SPEC is xen:DOMAIN or agent:xen:DOMAIN, and an EVENT may be Xenoprof's:\n"
        "xen:NAME[:PERIOD[:UNIT_MASK[:KERNEL[:USER]]]].\n",
    .examples = "  virtprof record -- make -j8\n"
                "  virtprof record -p 1234 --duration 10\n"
                "  sudo virtprof record --all-guests --duration 10 --html flame.html\n"
                "  sudo virtprof record --guest libvirt:web --off-cpu --duration 10\n"
                "  sudo virtprof record -a --all-guests --duration 30\n",
    .options = record_options,
    .run = run,
};
