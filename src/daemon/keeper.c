#include "daemon/keeper.h"

#include <malloc.h>

#include "base/clock.h"

/* With the recorder's tick on top, this is still under a second. */
#define FLUSH_INTERVAL (700 * VP_MILLISECOND)
/* A KVM guest's samples may wait five seconds for their other halves. */
#define LONGEST_GRACE (6 * VP_SECOND)
/* A window ends early at this part of --max-size, so that there is always a closed one to delete. */
enum { WINDOWS_IN_LIMIT = 4 };

static void trim(struct vp_keeping *keeping, uint64_t open_bytes)
{
    const struct vp_keeping_limits *limits = keeping->limits;
    vp_spool_trim(keeping->spool, limits->max_bytes - VP_MIN(open_bytes, limits->max_bytes), limits->max_age);
    keeping->metrics->folder_bytes = keeping->spool->closed_bytes + open_bytes;
}

static void set_failing(struct vp_keeping *keeping, bool failing, const struct vp_err *err)
{
    if (failing && !keeping->failing)
        keeping->say("%s: %s; samples are counted as lost until it works again", keeping->spool->folder,
                     err->cause);
    else if (!failing && keeping->failing)
        keeping->say("%s can be written again", keeping->spool->folder);
    keeping->failing = failing;
}

static void note(struct vp_keeping *keeping, char *owned_text)
{
    vp_windows_take(keeping->windows, &(struct vp_event){.kind = VP_EVENT_NOTE, .note = {0, owned_text, ""}});
    keeping->say("%s", owned_text);
    free(owned_text);
}

/* Mends what somebody has deleted, moved or replaced. */
static void check_folder(struct vp_keeping *keeping)
{
    struct vp_err err;
    keeping->displaced = false;
    if (vp_windows_are_in_place(keeping->windows))
        return;
    bool mended = vp_windows_put_back(keeping->windows, &err);
    const char *folder = keeping->spool->folder;
    if (mended)
        note(keeping,
             vp_format("%s, or a file in it, was deleted or replaced; the recording goes on there", folder));
    else if (!keeping->cannot_put_back)
        keeping->say("%s, or a file in it, was deleted or replaced: %s; %s", folder, err.cause, err.remedy);
    keeping->metrics->write_failures += !mended && !keeping->cannot_put_back;
    keeping->cannot_put_back = !mended;
    keeping->must_turn |= mended;
}

static void turn(struct vp_keeping *keeping, uint64_t now, const struct vp_per_file *state)
{
    struct vp_err err;
    check_folder(keeping);
    keeping->must_turn = false;
    int64_t step = vp_windows_clock_step(keeping->windows);
    uint64_t due = keeping->window_began + keeping->limits->window;
    keeping->window_began = now >= due && now - due < keeping->limits->window / 2 ? due : now;
    set_failing(keeping, !vp_windows_turn(keeping->windows, now, keeping->governor.rate, &err), &err);
    vp_jits_begin_file(state->jits);
    vp_host_code_begin_file(state->code);
    if (step)
        note(keeping, vp_format("the clock was set by %+.1f s", (double)step / (double)VP_SECOND));
}

static void govern(struct vp_keeping *keeping, uint64_t now, const struct vp_per_file *state)
{
    struct vp_governor *governor = &keeping->governor;
    const struct vp_metrics *metrics = keeping->metrics;
    uint64_t cost = metrics->cpu_time + metrics->pause_time;
    for (size_t i = 0; i < VP_MAX_DESTINATIONS; i++)
        cost += metrics->push[i].cpu_time;
    if (!vp_governor_review(governor, now, VP_MAX(cost, governor->cost), keeping->limits->budget))
        return;
    /* A window has one rate. */
    vp_governor_set_timers(governor, keeping->sources);
    turn(keeping, now, state);
    keeping->metrics->frequency = governor->rate.now;
    note(keeping, vp_format("the rate is now %u Hz of %u, as profiling took %.2f%% of a CPU (--max-overhead)",
                            governor->rate.now, governor->rate.full, 100 * governor->load));
}

static bool is_large(const struct vp_keeping *keeping, uint64_t bytes)
{
    return bytes > keeping->limits->max_bytes / WINDOWS_IN_LIMIT;
}

static void flush(struct vp_keeping *keeping, uint64_t now, const struct vp_per_file *state)
{
    struct vp_err err;
    /* Not at first sight: a new file would make an rm -r that is still at work fail. */
    if (keeping->displaced)
        check_folder(keeping);
    else
        keeping->displaced = !vp_windows_are_in_place(keeping->windows);
    if (!vp_windows_flush(keeping->windows, now, &err))
        set_failing(keeping, true, &err);
    if (vp_windows_clock_step(keeping->windows) || keeping->failing || keeping->must_turn ||
        is_large(keeping, vp_windows_current_bytes(keeping->windows)))
        turn(keeping, now, state);
    keeping->flushed = now;
}

static void close_ended(struct vp_keeping *keeping, uint64_t now, const struct vp_per_file *state)
{
    uint64_t grace = VP_MIN(VP_MAX(keeping->limits->window, VP_SECOND), LONGEST_GRACE);
    for (uint64_t end;
         (end = vp_windows_oldest_end(keeping->windows)) &&
         (now >= end + grace || is_large(keeping, vp_windows_open_bytes(keeping->windows) / 2));) {
        check_folder(keeping);
        vp_jits_close_file(state->jits, end, vp_late_names_taker(keeping->late_names));
        vp_windows_close_oldest(keeping->windows);
        malloc_trim(0);
    }
}

bool vp_keeping_begin(struct vp_keeping *keeping, uint64_t now, struct vp_err *err)
{
    keeping->late_names = vp_late_names_new(keeping->spool, keeping->metrics, keeping->say);
    keeping->window_began = keeping->flushed = now;
    keeping->metrics->frequency = keeping->governor.rate.now;
    trim(keeping, 0);
    set_failing(keeping, !vp_windows_turn(keeping->windows, now, keeping->governor.rate, err), err);
    return !keeping->failing || err->kind != VP_E_DENIED;
}

uint64_t vp_keeping_tend(struct vp_keeping *keeping, uint64_t now, const struct vp_per_file *state)
{
    govern(keeping, now, state);
    uint64_t due = vp_governor_drive(&keeping->governor, keeping->sources, now);
    if (now >= keeping->window_began + keeping->limits->window)
        turn(keeping, now, state);
    if (now - keeping->flushed >= FLUSH_INTERVAL)
        flush(keeping, now, state);
    close_ended(keeping, now, state);
    uint64_t names_due = vp_late_names_tend(keeping->late_names, now);
    due = VP_MIN(due, names_due);
    vp_syncs_collect(&keeping->spool->syncs);
    trim(keeping, vp_windows_open_bytes(keeping->windows));
    return VP_MIN(due, keeping->window_began + keeping->limits->window);
}

void vp_keeping_end(struct vp_keeping *keeping, uint64_t now)
{
    check_folder(keeping);
    vp_late_names_free(keeping->late_names);
    vp_windows_free(keeping->windows, now);
    vp_syncs_finish(&keeping->spool->syncs);
    keeping->windows = NULL;
    trim(keeping, 0);
}
