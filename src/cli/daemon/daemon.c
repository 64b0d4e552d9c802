#include <inttypes.h>
#include <signal.h>

#include "base/intern.h"
#include "cli/daemon/settings.h"
#include "history/folder.h"

enum { MAX_REMEMBERED_NOTES = 1000 };
#define NOTE_MEMORY (600 * VP_SECOND)

struct daemon {
    char **arguments;
    struct vp_daemon_settings *settings;  /* the last that were read */
    struct vp_daemon_settings *recording; /* those of the session; they may be the same */
    struct vp_session *session;
    struct vp_spool spool;
    struct vp_supervisor helpers;
    struct vp_rotation rotation;
    uint64_t began;
    bool reload_due, starts_anew, has_recorded;
    struct vp_intern notes; /* that have been logged lately */
    uint64_t notes_since;
};

/* A guest that stays away gives the same note at each attempt. */
static void log_note(void *context, const char *machine, const struct vp_note *note)
{
    struct daemon *daemon = context;
    if (daemon->notes.keys.count > MAX_REMEMBERED_NOTES || vp_now() - daemon->notes_since > NOTE_MEMORY) {
        vp_intern_free(&daemon->notes);
        daemon->notes = (struct vp_intern){0};
        daemon->notes_since = vp_now();
    }
    VP_FREED char *line = vp_note_line(machine, note);
    bool added;
    vp_intern(&daemon->notes, line, strlen(line), &added);
    if (added)
        vp_say("%s", line);
}

static void log_counter(void *context, const struct vp_counter *counter)
{
    (void)context;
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
    struct vp_session *session = daemon->session;
    vp_session_guests_renew(&session->guests, forget_machine, daemon->rotation.windows);
    if (daemon->rotation.governor.rate.now != daemon->rotation.governor.rate.full)
        vp_governor_set_timers(&daemon->rotation.governor, &session->sources);
    uint64_t guests = 0;
    VP_EACH (guest, &session->guests.list)
        guests += (*guest)->source && !(*guest)->source->ended;
    daemon->helpers.metrics->guests = guests;
    vp_supervisor_tend(&daemon->helpers, &daemon->settings->helpers);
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
    if (strcmp(fresh->helpers.folder, daemon->spool.folder) != 0)
        return vp_fail(err, VP_E_USAGE, "restart the daemon", "dir cannot change in a reload");
    if (!records_the_same(fresh, daemon->recording) && fresh->record.plan.command)
        return vp_fail(err, VP_E_USAGE, "restart the daemon",
                       "how a command is recorded cannot change in a reload");
    return vp_supervisor_configure(&daemon->helpers, &fresh->helpers, err);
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

static bool record(struct daemon *daemon, struct vp_progress *totals, struct vp_err *err)
{
    struct vp_session *session = daemon->session;
    VP_FREED char *line = vp_command_line(VP_DAEMON_COMMAND, daemon->arguments, 1024);
    daemon->rotation =
        (struct vp_rotation){.limits = &daemon->settings->limits,
                             .spool = &daemon->spool,
                             .metrics = daemon->helpers.metrics,
                             .windows = vp_windows_new(&daemon->spool, daemon->helpers.metrics, line, vp_say),
                             .sources = &session->sources,
                             .say = vp_say};
    struct vp_recorder_options options = vp_session_recorder_options(session);
    options.urgent = false;
    options.repeats = true;
    options.rotating = &(struct vp_rotating_output){{take_event, daemon}, begin, tend, hang_up};
    options.find_sources = each_second;
    options.context = daemon;
    options.display = (struct vp_recorder_display){daemon, log_note, log_counter, NULL};
    bool recorded = vp_record(&options, totals, err);
    vp_rotation_end(&daemon->rotation, daemon->began + totals->elapsed);
    vp_session_close(session);
    return recorded;
}

/* A guest has one reader at a time, so the old session ends first. */
static bool open_session(struct daemon *daemon, const struct vp_daemon_settings *settings, struct vp_err *err)
{
    vp_session_free(&daemon->session);
    daemon->session = vp_session_new(&settings->record.plan, vp_say, err);
    return daemon->session && vp_session_open(daemon->session, err);
}

/* If the new plan fails to open, the old one goes on. */
static bool replace_plan(struct daemon *daemon, struct vp_err *err)
{
    daemon->starts_anew = false;
    if (!open_session(daemon, daemon->settings, err)) {
        refuse_reload(daemon, err);
        return open_session(daemon, daemon->recording, err);
    }
    vp_daemon_settings_free(daemon->recording);
    daemon->recording = daemon->settings;
    return true;
}

static bool serve(struct daemon *daemon, struct vp_err *err)
{
    if (!(daemon->helpers.metrics = vp_metrics_new()))
        return vp_fail_errno(err, NULL, "cannot share memory");
    daemon->spool.syncs = (struct vp_syncs){vp_say, .failures = &daemon->helpers.metrics->write_failures};
    if (!vp_spool_open(&daemon->spool, daemon->settings->helpers.folder, err) ||
        !vp_supervisor_configure(&daemon->helpers, &daemon->settings->helpers, err))
        return false;
    /* Now, while there is little memory for them to inherit. */
    vp_supervisor_tend(&daemon->helpers, &daemon->settings->helpers);
    if (!open_session(daemon, daemon->recording, err))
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
    struct daemon daemon = {
        .arguments = arguments, .spool.lock = VP_NO_LOCK, .helpers = {vp_say, .listener = -1}};
    /* Until the recorder takes it. Unlike a blocked or ignored signal, this does not pass to a command. */
    sigaction(SIGHUP, &(struct sigaction){.sa_handler = do_nothing, .sa_flags = SA_RESTART}, NULL);
    if (!(daemon.settings = daemon.recording = vp_daemon_settings_read(arguments, &err)))
        return vp_print_error(&err);
    bool served = serve(&daemon, &err);
    int status = served ? VP_EXIT_OK : vp_print_error(&err);
    const struct vp_workload *workload = daemon.session ? &daemon.session->workload : NULL;
    if (workload && (served || workload->failed_to_start))
        status = workload->status;
    vp_supervisor_end(&daemon.helpers, &daemon.settings->helpers, daemon.has_recorded);
    const struct vp_metrics *metrics = daemon.helpers.metrics;
    if (served)
        vp_say("stopped after %" PRIu64 " samples in %" PRIu64 " windows",
               metrics->host_samples + metrics->guest_samples, metrics->windows);
    vp_session_free(&daemon.session);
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
    .summary = "record without end into a folder, and push to a server",
    .usage = "--dir DIR [OPTION]...",
    .description =
        "With no target, it records the whole system and every guest. It stays in the foreground.\n"
        "Every view reads the folder: -i DIR, with --since and --until.\n",
    .examples = "  sudo virtprof daemon --dir /var/lib/virtprof\n"
                "  sudo virtprof report -i /var/lib/virtprof --since 02:00 --until 02:15\n"
                "  sudo virtprof daemon --dir /var/lib/virtprof --push pyroscope=http://localhost:4040 "
                "--label rack=7\n",
    .options = vp_daemon_options,
    .run = run,
};
