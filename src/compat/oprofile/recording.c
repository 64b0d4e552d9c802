#include "compat/oprofile/recording.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/wait.h>

#include "base/child.h"
#include "base/file.h"
#include "base/text.h"
#include "compat/oprofile/events.h"
#include "compat/oprofile/session.h"
#include "history/folder.h"
#include "source/xen/hypercall.h"
#include "source/xen/hypervisor.h"
#include "store/format.h"

/* A domain is paused for each sample, and dom0 must be sampled at the same rate to share a column with it. */
enum {
    TIMER_RATE = 999,
    RATE_WITH_DOMAINS = 99,
    DEFAULT_CPU_BUFFER = 32768,
    SAMPLES_A_KIB = 4,
    LEAST_XENOPROF_COUNT = 50000
};

static void add_words(op_words *words, const char *first, const char *second)
{
    vp_vec_push(words, first);
    vp_vec_push(words, second);
}

static void add_timer(op_words *words, const struct op_settings *settings, const struct op_event *event)
{
    uint64_t most = settings->values[OP_PASSIVE] ? RATE_WITH_DOMAINS : TIMER_RATE;
    uint64_t matching = event->count ? (uint64_t)(op_cpu_megahertz() * 1e6) / event->count : most;
    const char *rate = op_keep("%" PRIu64, VP_MAX(VP_MIN(matching, most), 1u));
    add_words(words, "-e",
              event->kernel == event->user ? "cpu-clock"
              : event->user                ? "cpu-clock:u"
                                           : "cpu-clock:k");
    add_words(words, "-F", rate);
    add_words(words, "--guest-freq", rate);
}

/* Cycles that cannot be counted become the timer. In a dom0, Xenoprof may count them beside it. */
static bool add_events(op_words *words, const struct op_settings *settings, bool by_xenoprof, bool *optional,
                       const char **timer_reason, struct vp_err *err)
{
    bool has_timer = false, has_host_event = false;
    *optional = true;
    for (size_t i = 0; i < VP_MAX(settings->event_count, 1u); i++) {
        struct op_event event;
        const char *reason = NULL;
        if (!op_event_parse(settings->event_count ? settings->events[i] : OP_DEFAULT_EVENT, true, &event,
                            err))
            return false;
        bool usable = op_event_works(&event, &reason, err),
             is_timer = usable && (reason || op_event_is_timer(&event));
        if (by_xenoprof && (!usable || reason) && event.generic && vp_xenoprof_knows_event(event.generic)) {
            struct op_event theirs = event;
            theirs.count = reason ? VP_MAX(event.count, (uint64_t)LEAST_XENOPROF_COUNT) : event.count;
            add_words(words, "-e", op_keep(VP_XENOPROF_PREFIX "%s", op_event_for_recorder(&theirs)));
            *optional &= usable;
        } else if (!usable) {
            return false;
        }
        if (is_timer && !has_timer)
            add_timer(words, settings, &event);
        else if (usable && !is_timer)
            add_words(words, "-e", op_event_for_recorder(&event));
        has_timer |= is_timer;
        has_host_event |= usable;
        *timer_reason = reason ? op_keep("%s cannot be counted here (%s), so the timer takes its place",
                                         event.name, reason)
                               : *timer_reason;
    }
    if (!has_host_event)
        add_timer(words, settings, &(struct op_event){0});
    if (!by_xenoprof)
        vp_vec_push(words, "--no-xenoprof");
    return true;
}

static bool add_domains(op_words *words, const struct op_settings *settings, struct vp_err *err)
{
    op_words ids = {0}, images = {0};
    op_split(&ids, settings->values[OP_PASSIVE] ? settings->values[OP_PASSIVE] : "");
    op_split(&images, settings->values[OP_PASSIVE_IMAGES] ? settings->values[OP_PASSIVE_IMAGES] : "");
    for (size_t i = 0; i < ids.count; i++)
        add_words(words, "--guest",
                  op_keep("xen:%s,name=domain%s%s%s", ids.at[i], ids.at[i],
                          i < images.count ? ",kernel=" : "", i < images.count ? images.at[i] : ""));
    bool matched = images.count <= ids.count;
    vp_vec_free(&ids);
    vp_vec_free(&images);
    if (op_setting(settings, OP_XEN))
        add_words(words, "--xen-syms", op_setting(settings, OP_XEN));
    return matched || vp_fail(err, VP_E_USAGE, "give one for each domain, or none",
                              "there are more passive images than passive domains");
}

static char *next_profile(const char *session)
{
    VP_SCOPED(vp_paths_free) vp_paths others = {0};
    vp_folder_list(session, &others);
    unsigned long last = 0;
    VP_EACH (other, &others)
        last = VP_MAX(last, strtoul(vp_base_name(*other), NULL, 10));
    return vp_format("%s/%04lu.data", session, last + 1);
}

static int exec_recorder(void *context, int link)
{
    (void)link;
    op_words *words = context;
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    vp_vec_push(words, NULL);
    execv(words->at[0], (char **)words->at);
    dprintf(STDERR_FILENO, "virtprof: cannot run %s: %s\n", words->at[0], strerror(errno));
    return 1;
}

/* Its last message, with the remedy on the line after. */
static void take_last_words(int log, off_t from, struct vp_err *err)
{
    char text[8192] = "";
    off_t end = lseek(log, 0, SEEK_END);
    from = VP_MAX(from, end - (off_t)sizeof text + 1);
    vp_read_at(log, (uint64_t)from, text, (size_t)(end - from));
    char *last = NULL;
    for (char *at = text; (at = strstr(at, "virtprof: ")); at++)
        last = at + strlen("virtprof: ");
    const char *cause = last ? vp_next_line(&last) : "the recorder ended at once",
               *remedy = last ? vp_next_line(&last) : NULL;
    vp_err_set(err, VP_E_SYSTEM, remedy ? remedy + strspn(remedy, " ") : NULL, "%s", cause);
}

static bool launch(struct op_recording *recording, op_words *words, const char *session, int log,
                   struct vp_err *err)
{
    off_t logged = lseek(log, 0, SEEK_END);
    recording->profile = next_profile(session);
    recording->lock = open(recording->profile, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    struct vp_child_options options = {.what = "the recorder",
                                       .run = exec_recorder,
                                       .context = words,
                                       .stdio = (int[]){-1, recording->lock, log},
                                       .death_signal = SIGTERM,
                                       .own_session = true};
    if (recording->lock < 0 || flock(recording->lock, LOCK_EX) != 0) {
        vp_err_set_errno(err, NULL, "cannot record to %s", recording->profile);
    } else if (vp_child_start(&recording->recorder, &options, err)) {
        /* Its first chunk comes just before it starts its sources. */
        for (struct stat status; !vp_child_peek(&recording->recorder) && fstat(recording->lock, &status) == 0;
             usleep(5000)) {
            if (status.st_size > VP_FILE_HEADER_SIZE) {
                op_give_to_user(recording->profile);
                return true;
            }
        }
        op_recording_stop(recording);
        take_last_words(log, logged, err);
        char how[64];
        if (WIFSIGNALED(recording->recorder.status))
            vp_err_set(err, VP_E_SYSTEM, NULL, "the recorder %s",
                       vp_how_it_ended(how, recording->recorder.status));
    }
    vp_fd_drop(&recording->lock);
    unlink(recording->profile);
    free(recording->profile);
    recording->profile = NULL;
    return false;
}

static bool try_to_start(struct op_recording *recording, const struct op_settings *settings,
                         const op_words *target, const char *session, int log, bool by_xenoprof,
                         bool *optional, struct vp_err *err)
{
    VP_FREED char *recorder = op_sibling("virtprof");
    op_words words = {0};
    add_words(&words, recorder, "record");
    add_words(&words, "-o", "-");
    uint64_t buffer = VP_MIN(op_setting_number(settings, OP_CPU_BUFFER), (uint64_t)OP_MAX_CPU_BUFFER);
    if (buffer > DEFAULT_CPU_BUFFER)
        add_words(&words, "--buffer-size", op_keep("%" PRIu64, buffer / SAMPLES_A_KIB));
    VP_EACH (word, target)
        vp_vec_push(&words, *word);
    bool started = add_events(&words, settings, by_xenoprof, optional, &recording->timer_reason, err) &&
                   add_domains(&words, settings, err) && launch(recording, &words, session, log, err);
    vp_vec_free(&words);
    return started;
}

bool op_recording_start(struct op_recording *recording, const struct op_settings *settings,
                        const op_words *target, const char *session, int log, struct vp_err *err)
{
    *recording = (struct op_recording){.lock = -1};
    if (!op_make_folders(session))
        return vp_fail_errno(err, NULL, "cannot make %s", session);
    bool by_xenoprof = strcmp(target->at[0], "-a") == 0 && vp_xen_is_dom0() && vp_xen_vpmu() == VP_VPMU_OFF,
         optional;
    if (!try_to_start(recording, settings, target, session, log, by_xenoprof, &optional, err) &&
        !(by_xenoprof && optional &&
          try_to_start(recording, settings, target, session, log, false, &optional, err)))
        return false;
    if (op_settings_write(settings, op_keep("%s/" OP_SESSION_SETTINGS, session), err))
        return true;
    op_recording_stop(recording);
    return false;
}

bool op_recording_stop(struct op_recording *recording)
{
    vp_child_stop(&recording->recorder, SIGTERM);
    vp_fd_drop(&recording->lock);
    return recording->recorder.status == 0;
}
