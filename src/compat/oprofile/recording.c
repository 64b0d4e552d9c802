#include "compat/oprofile/recording.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <sys/file.h>

#include "base/file.h"
#include "base/text.h"
#include "compat/oprofile/events.h"
#include "compat/oprofile/session.h"
#include "history/folder.h"
#include "source/xen/hypercall.h"
#include "source/xen/hypervisor.h"
#include "source/xen/xen.h"

/* A domain is paused for each sample, and dom0 must be sampled at the same rate to share a column with it. */
enum {
    TIMER_RATE = 999,
    RATE_WITH_DOMAINS = 99,
    DEFAULT_CPU_BUFFER = 32768,
    SAMPLES_A_KIB = 4,
    LEAST_XENOPROF_COUNT = 50000
};

static void add_event(struct vp_plan *plan, const char *event)
{
    if (plan->event_count < VP_MAX_COUNTERS)
        plan->events[plan->event_count++] = event;
}

static void add_timer(struct vp_plan *plan, const struct op_settings *settings, const struct op_event *event)
{
    uint64_t most = settings->values[OP_PASSIVE] ? RATE_WITH_DOMAINS : TIMER_RATE;
    uint64_t matching = event->count ? (uint64_t)(op_cpu_megahertz() * 1e6) / event->count : most;
    plan->frequency = plan->guest_frequency = VP_MAX(VP_MIN(matching, most), 1u);
    add_event(plan, event->kernel == event->user ? "cpu-clock" : event->user ? "cpu-clock:u" : "cpu-clock:k");
}

/* Cycles that cannot be counted become the timer. In a dom0, Xenoprof may count them beside it. */
static bool add_events(struct vp_plan *plan, const struct op_settings *settings, bool by_xenoprof,
                       bool *optional, const char **timer_reason, struct vp_err *err)
{
    bool has_timer = false, has_host_event = false;
    *optional = true;
    for (size_t i = 0; i < VP_MAX(settings->event_count, 1u); i++) {
        struct op_event event;
        const char *reason = NULL;
        if (!op_event_parse(settings->event_count ? settings->events[i] : op_default_event(), true, &event,
                            err))
            return false;
        bool usable = op_event_works(&event, &reason, err),
             is_timer = usable && (reason || op_event_is_timer(&event));
        if (by_xenoprof && (!usable || reason) && event.known &&
            vp_xenoprof_knows_event(event.known->generic)) {
            struct op_event theirs = event;
            theirs.count = reason ? VP_MAX(event.count, (uint64_t)LEAST_XENOPROF_COUNT) : event.count;
            add_event(plan, op_keep(VP_XENOPROF_PREFIX "%s", op_event_for_recorder(&theirs)));
            *optional &= usable;
        } else if (!usable) {
            return false;
        }
        if (is_timer && !has_timer)
            add_timer(plan, settings, &event);
        else if (usable && !is_timer)
            add_event(plan, op_event_for_recorder(&event));
        has_timer |= is_timer;
        has_host_event |= usable;
        *timer_reason = reason ? op_keep("%s cannot be counted here (%s), so the timer takes its place",
                                         event.name, reason)
                               : *timer_reason;
    }
    if (!has_host_event)
        add_timer(plan, settings, &(struct op_event){0});
    plan->hypervisor.spares_counters = !by_xenoprof;
    return true;
}

static bool add_domains(struct vp_plan *plan, const struct op_settings *settings, struct vp_err *err)
{
    VP_FREED op_words ids = {0}, images = {0};
    op_split(&ids, settings->values[OP_PASSIVE] ? settings->values[OP_PASSIVE] : "");
    op_split(&images, settings->values[OP_PASSIVE_IMAGES] ? settings->values[OP_PASSIVE_IMAGES] : "");
    for (size_t i = 0; i < ids.count; i++)
        vp_vec_push(&plan->guests, (struct vp_guest_spec){.kind = &vp_xen_kind,
                                                          .target = ids.at[i],
                                                          .name = op_keep("domain%s", ids.at[i]),
                                                          .kernel = i < images.count ? images.at[i] : NULL});
    plan->hypervisor.symbols = op_setting(settings, OP_XEN);
    return images.count <= ids.count || vp_fail(err, VP_E_USAGE, "give one for each domain, or none",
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

/* The recorder's standard error is the log. */
static void VP_PRINTF(1) say_in_log(const char *format, ...)
{
    char text[2048];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    op_say("virtprof: %s", text);
}

static bool launch(struct op_recording *recording, const struct vp_plan *plan, const char *session, int log,
                   struct vp_err *err)
{
    struct vp_background *recorder = &recording->recorder;
    recording->profile = next_profile(session);
    recording->lock = open(recording->profile, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    struct vp_background_options options = {
        plan, op_program, recording->lock, say_in_log, .stdio = (int[]){-1, -1, log}, .detached = true};
    if (recording->lock < 0 || flock(recording->lock, LOCK_EX) != 0) {
        vp_err_set_errno(err, NULL, "cannot record to %s", recording->profile);
    } else if (vp_background_start(recorder, &options, err)) {
        if (vp_background_await(recorder)) {
            op_give_to_user(recording->profile);
            return true;
        }
        op_recording_stop(recording, log);
        *err = recorder->report.err;
        char how[64];
        if (err->kind == VP_E_NONE)
            vp_err_set(err, VP_E_SYSTEM, NULL, "the recorder %s",
                       vp_how_it_ended(how, recorder->child.status));
    }
    vp_fd_drop(&recording->lock);
    unlink(recording->profile);
    free(recording->profile);
    recording->profile = NULL;
    return false;
}

static bool try_to_start(struct op_recording *recording, const struct op_settings *settings,
                         const struct vp_plan *target, const char *session, int log, bool by_xenoprof,
                         bool *optional, struct vp_err *err)
{
    static const struct vp_guest_kind *const kinds[] = {&vp_xen_kind, NULL};
    struct vp_plan plan = *target;
    plan.kinds = kinds;
    uint64_t buffer = VP_MIN(op_setting_number(settings, OP_CPU_BUFFER), (uint64_t)OP_MAX_CPU_BUFFER);
    if (buffer > DEFAULT_CPU_BUFFER)
        plan.buffer_bytes = buffer / SAMPLES_A_KIB * VP_KIB;
    bool started = add_events(&plan, settings, by_xenoprof, optional, &recording->timer_reason, err) &&
                   add_domains(&plan, settings, err) && launch(recording, &plan, session, log, err);
    vp_vec_free(&plan.guests);
    return started;
}

bool op_recording_start(struct op_recording *recording, const struct op_settings *settings,
                        const struct vp_plan *target, const char *session, int log, struct vp_err *err)
{
    *recording = (struct op_recording){.lock = -1};
    if (!op_make_folders(session))
        return vp_fail_errno(err, NULL, "cannot make %s", session);
    bool by_xenoprof = target->scope == VP_PERF_SYSTEM && vp_xen_is_dom0() && vp_xen_vpmu() == VP_VPMU_OFF,
         optional;
    if (!try_to_start(recording, settings, target, session, log, by_xenoprof, &optional, err) &&
        !(by_xenoprof && optional &&
          try_to_start(recording, settings, target, session, log, false, &optional, err)))
        return false;
    if (op_settings_write(settings, op_keep("%s/" OP_SESSION_SETTINGS, session), err))
        return true;
    op_recording_stop(recording, log);
    return false;
}

bool op_recording_stop(struct op_recording *recording, int log)
{
    struct vp_background *recorder = &recording->recorder;
    if (!recorder->child.pid)
        return true;
    kill(recorder->child.pid, SIGTERM);
    vp_background_finish(recorder);
    vp_fd_drop(&recording->lock);
    const struct vp_err *err = &recorder->report.err;
    VP_FREED char *cause = vp_text_printable(err->cause);
    VP_FREED char *remedy = vp_text_printable(err->remedy);
    if (err->kind != VP_E_NONE)
        dprintf(log, "virtprof: %s%s%s\n", cause, *remedy ? "\n  " : "", remedy);
    return recorder->child.status == 0;
}
