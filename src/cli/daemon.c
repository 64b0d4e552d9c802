#include <inttypes.h>
#include <signal.h>

#include "base/intern.h"
#include "cli/daemon_helpers.h"
#include "history/folder.h"

enum { MAX_REMEMBERED_NOTES = 1000 };
#define NOTE_MEMORY (600 * VP_SECOND)

struct daemon {
    char **arguments;
    struct vp_daemon_settings *settings;  /* the last that were read */
    struct vp_daemon_settings *recording; /* those whose plan is open; they may be the same */
    struct vp_spool spool;
    struct vp_daemon_helpers helpers;
    struct vp_rotation rotation;
    uint64_t began;
    bool reload_due, starts_anew, has_recorded;
    struct vp_intern notes; /* that have been logged lately */
    uint64_t notes_since;
};

static struct daemon *running;

/* A guest that stays away gives the same note at each attempt. */
static void log_note(const char *machine, const struct vp_note *note)
{
    if (running->notes.keys.count > MAX_REMEMBERED_NOTES || vp_now() - running->notes_since > NOTE_MEMORY) {
        vp_intern_free(&running->notes);
        running->notes = (struct vp_intern){0};
        running->notes_since = vp_now();
    }
    VP_FREED char *line = vp_format("%s%s%s%s%s%s", machine ? "guest " : "", machine ? machine : "",
                                    machine ? ": " : "", note->text, *note->remedy ? "; " : "", note->remedy);
    bool added;
    vp_intern(&running->notes, line, strlen(line), &added);
    if (added)
        vp_say("%s", line);
}

static void log_counter(const struct vp_counter *counter)
{
    if (*counter->fallback_reason)
        vp_say("sampling %s in place of %s: %s", counter->name, counter->requested, counter->fallback_reason);
}

static void take_event(void *context, const struct vp_event *event)
{
    struct daemon *daemon = context;
    struct vp_rate *rate = &daemon->rotation.governor.rate;
    if (event->kind == VP_EVENT_COUNTER && event->counter.number == 0 && !rate->full)
        rate->now = rate->full = (uint32_t)event->counter.description.frequency;
    vp_windows_take(daemon->rotation.windows, event);
}

static void forget_machine(void *windows, uint32_t machine)
{
    vp_windows_forget(windows, machine);
}

static void each_second(void *context)
{
    struct daemon *daemon = context;
    struct vp_record_plan *plan = &daemon->recording->plan;
    vp_record_plan_renew_guests(plan, forget_machine, daemon->rotation.windows);
    if (daemon->rotation.governor.rate.now != daemon->rotation.governor.rate.full)
        vp_governor_set_timers(&daemon->rotation.governor, &plan->sources);
    uint64_t guests = 0;
    VP_EACH (guest, &plan->guests)
        guests += (*guest)->source && !(*guest)->source->ended;
    daemon->helpers.metrics->guests = guests;
    vp_daemon_helpers_tend(&daemon->helpers, daemon->settings);
}

static bool begin(void *context, uint64_t now, struct vp_err *err)
{
    struct daemon *daemon = context;
    daemon->began = now;
    if (!vp_rotation_begin(&daemon->rotation, now, err))
        return false;
    daemon->has_recorded = true;
    uint32_t frequency = daemon->rotation.governor.rate.full;
    VP_FREED char *rate = frequency ? vp_format(" at %u Hz", frequency) : vp_strdup("");
    vp_say("recording%s into %s, in windows of %g s", rate, daemon->spool.folder,
           vp_seconds(daemon->settings->limits.window));
    return true;
}

static bool records_the_same(const struct vp_daemon_settings *a, const struct vp_daemon_settings *b)
{
    const struct vp_buffer *ours = &a->recording_lines, *theirs = &b->recording_lines;
    return ours->count == theirs->count &&
           (ours->count == 0 || memcmp(ours->at, theirs->at, ours->count) == 0);
}

static bool may_take_over(struct daemon *daemon, const struct vp_daemon_settings *fresh, struct vp_err *err)
{
    if (strcmp(fresh->folder, daemon->spool.folder) != 0)
        return vp_fail(err, VP_E_USAGE, "restart the daemon", "dir cannot change in a reload");
    if (!records_the_same(fresh, daemon->recording) && fresh->plan.command[0])
        return vp_fail(err, VP_E_USAGE, "restart the daemon",
                       "how a command is recorded cannot change in a reload");
    return vp_daemon_helpers_configure(&daemon->helpers, fresh, err);
}

static void refuse_reload(struct daemon *daemon, const struct vp_err *err)
{
    daemon->helpers.metrics->failed_reloads++;
    vp_say("the reload is refused, and the recording goes on as it was: %s%s%s", err->cause,
           *err->remedy ? "; " : "", err->remedy);
}

static void reload(struct daemon *daemon)
{
    struct vp_err err;
    struct vp_daemon_settings *fresh = vp_daemon_settings_read(daemon->arguments, &err);
    daemon->reload_due = false;
    daemon->helpers.metrics->reloads++;
    if (!fresh || !may_take_over(daemon, fresh, &err)) {
        refuse_reload(daemon, &err);
        vp_daemon_settings_free(fresh);
        return;
    }
    if (daemon->settings != daemon->recording)
        vp_daemon_settings_free(daemon->settings);
    daemon->settings = fresh;
    daemon->rotation.limits = &fresh->limits;
    daemon->starts_anew = !records_the_same(fresh, daemon->recording);
    vp_say("the configuration is reloaded%s", daemon->starts_anew ? ", and the recording starts anew" : "");
}

static uint64_t tend(void *context, uint64_t now, const struct vp_per_file *state)
{
    struct daemon *daemon = context;
    uint64_t due = vp_rotation_tend(&daemon->rotation, now, state);
    if (daemon->reload_due)
        reload(daemon);
    return daemon->starts_anew ? 0 : due;
}

static void hang_up(void *context)
{
    ((struct daemon *)context)->reload_due = true;
}

static char *command_line(char **arguments)
{
    struct vp_buffer line = {0};
    vp_buffer_put(&line, VP_DAEMON_COMMAND, strlen(VP_DAEMON_COMMAND));
    for (; *arguments && line.count < 1024; arguments++) {
        vp_buffer_put(&line, " ", 1);
        vp_buffer_put(&line, *arguments, strnlen(*arguments, 256));
    }
    return vp_buffer_text(&line);
}

static bool record(struct daemon *daemon, struct vp_progress *totals, struct vp_err *err)
{
    struct vp_record_plan *plan = &daemon->recording->plan;
    VP_FREED char *line = command_line(daemon->arguments);
    daemon->rotation =
        (struct vp_rotation){.limits = &daemon->settings->limits,
                             .spool = &daemon->spool,
                             .metrics = daemon->helpers.metrics,
                             .windows = vp_windows_new(&daemon->spool, daemon->helpers.metrics, line, vp_say),
                             .sources = &plan->sources,
                             .say = vp_say};
    struct vp_recorder_options options = vp_record_plan_recorder_options(plan);
    options.rotating = &(struct vp_rotating_output){{take_event, daemon}, begin, tend, hang_up};
    options.find_sources = each_second;
    options.context = daemon;
    options.display = (struct vp_recorder_display){log_note, log_counter, NULL};
    bool recorded = vp_record(&options, totals, err);
    vp_rotation_end(&daemon->rotation, daemon->began + totals->elapsed);
    vp_record_plan_close_sources(plan);
    return recorded;
}

/* A guest has one reader at a time, so the old plan is closed first. If the new one then fails to open, a
 * fresh copy of the old takes its place. */
static bool replace_plan(struct daemon *daemon, struct vp_err *err)
{
    struct vp_daemon_settings *old = daemon->recording;
    if (old->plan.control.path)
        vp_control_close(&old->plan.control);
    old->plan.control.path = NULL;
    daemon->starts_anew = false;
    daemon->recording = daemon->settings;
    bool opened = vp_record_plan_open(&daemon->recording->plan, err);
    if (!opened) {
        refuse_reload(daemon, err);
        vp_record_plan_close_sources(&daemon->recording->plan);
        daemon->recording = vp_daemon_settings_copy(old, daemon->arguments, err);
        opened = daemon->recording && vp_record_plan_open(&daemon->recording->plan, err);
    }
    vp_daemon_settings_free(old);
    return opened;
}

static bool serve(struct daemon *daemon, struct vp_err *err)
{
    if (!(daemon->helpers.metrics = vp_metrics_new()))
        return vp_fail_errno(err, NULL, "cannot share memory");
    daemon->spool.syncs = (struct vp_syncs){vp_say, .failures = &daemon->helpers.metrics->write_failures};
    if (!vp_spool_open(&daemon->spool, daemon->settings->folder, err) ||
        !vp_daemon_helpers_configure(&daemon->helpers, daemon->settings, err))
        return false;
    /* Now, while there is little memory for them to inherit. */
    vp_daemon_helpers_tend(&daemon->helpers, daemon->settings);
    if (!vp_record_plan_open(&daemon->recording->plan, err))
        return false;
    for (;;) {
        struct vp_progress totals = {0};
        if (!record(daemon, &totals, err))
            return false;
        if (totals.interrupted || !daemon->starts_anew)
            return true;
        if (!replace_plan(daemon, err))
            return false;
    }
}

static void do_nothing(int number)
{
    (void)number;
}

static int run(char **arguments)
{
    struct vp_err err;
    struct daemon daemon = {.arguments = arguments, .spool.lock = VP_NO_LOCK, .helpers.listener = -1};
    /* Until the recorder takes it. Unlike a blocked or ignored signal, this does not pass to a command. */
    sigaction(SIGHUP, &(struct sigaction){.sa_handler = do_nothing, .sa_flags = SA_RESTART}, NULL);
    if (!(daemon.settings = daemon.recording = vp_daemon_settings_read(arguments, &err)))
        return vp_print_error(&err);
    running = &daemon;
    bool served = serve(&daemon, &err);
    running = NULL;
    int status = served ? VP_EXIT_OK : vp_print_error(&err);
    const struct vp_workload *workload = daemon.recording ? &daemon.recording->plan.workload : NULL;
    if (workload && (served || workload->failed_to_start))
        status = workload->status;
    vp_daemon_helpers_end(&daemon.helpers, daemon.settings, daemon.has_recorded);
    const struct vp_metrics *metrics = daemon.helpers.metrics;
    if (served)
        vp_say("stopped after %" PRIu64 " samples in %" PRIu64 " windows",
               metrics->host_samples + metrics->guest_samples, metrics->windows);
    if (daemon.settings != daemon.recording)
        vp_daemon_settings_free(daemon.settings);
    vp_daemon_settings_free(daemon.recording);
    vp_metrics_free(daemon.helpers.metrics);
    vp_spool_close(&daemon.spool);
    vp_intern_free(&daemon.notes);
    return status;
}

const struct vp_command vp_command_daemon = {
    .name = "daemon",
    .summary = "record without end into a folder, and push to Pyroscope or Parca",
    .usage = "--dir DIR [OPTION]...",
    .description =
        "With no target, it records the whole system and every guest. It stays in the foreground.\n"
        "Every view reads the folder: -i DIR, with --since and --until.\n",
    .examples =
        "  virtprof daemon --dir /var/lib/virtprof\n"
        "  virtprof report -i /var/lib/virtprof --since 02:00 --until 02:15\n"
        "  virtprof daemon --dir /var/lib/virtprof --push pyroscope=http://localhost:4040 --label rack=7\n",
    .options = vp_daemon_options,
    .run = run,
};
