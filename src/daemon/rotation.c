#include "daemon/rotation.h"

#include <malloc.h>

#include "base/clock.h"

/* With the recorder's tick on top, this is still under a second. */
#define FLUSH_INTERVAL (700 * VP_MILLISECOND)
/* A KVM guest's samples may wait five seconds for their other halves. */
#define LONGEST_GRACE (6 * VP_SECOND)
/* A window ends early at this part of --max-size, so that there is always a closed one to delete. */
enum { WINDOWS_IN_LIMIT = 4 };

static void trim(struct vp_rotation *rotation, uint64_t open_bytes)
{
    const struct vp_rotation_limits *limits = rotation->limits;
    vp_spool_trim(rotation->spool, limits->max_bytes - VP_MIN(open_bytes, limits->max_bytes),
                  limits->max_age);
    rotation->metrics->folder_bytes = rotation->spool->closed_bytes + open_bytes;
}

static void set_failing(struct vp_rotation *rotation, bool failing, const struct vp_err *err)
{
    if (failing && !rotation->failing)
        rotation->say("%s: %s; samples are counted as lost until it works again", rotation->spool->folder,
                      err->cause);
    else if (!failing && rotation->failing)
        rotation->say("%s can be written again", rotation->spool->folder);
    rotation->failing = failing;
}

static void note(struct vp_rotation *rotation, char *owned_text)
{
    vp_windows_take(rotation->windows,
                    &(struct vp_event){.kind = VP_EVENT_NOTE, .note = {0, owned_text, ""}});
    rotation->say("%s", owned_text);
    free(owned_text);
}

/* Mends what somebody has deleted, moved or replaced. */
static void check_folder(struct vp_rotation *rotation)
{
    struct vp_err err;
    rotation->displaced = false;
    if (vp_windows_are_in_place(rotation->windows))
        return;
    bool mended = vp_windows_put_back(rotation->windows, &err);
    const char *folder = rotation->spool->folder;
    if (mended)
        note(rotation,
             vp_format("%s, or a file in it, was deleted or replaced; the recording goes on there", folder));
    else if (!rotation->cannot_put_back)
        rotation->say("%s, or a file in it, was deleted or replaced: %s; %s", folder, err.cause, err.remedy);
    rotation->metrics->write_failures += !mended && !rotation->cannot_put_back;
    rotation->cannot_put_back = !mended;
    rotation->must_turn |= mended;
}

static void turn(struct vp_rotation *rotation, uint64_t now, const struct vp_per_file *state)
{
    struct vp_err err;
    check_folder(rotation);
    rotation->must_turn = false;
    int64_t step = vp_windows_clock_step(rotation->windows);
    uint64_t due = rotation->window_began + rotation->limits->window;
    rotation->window_began = now >= due && now - due < rotation->limits->window / 2 ? due : now;
    set_failing(rotation, !vp_windows_turn(rotation->windows, now, rotation->governor.rate, &err), &err);
    vp_jits_begin_file(state->jits);
    vp_host_code_begin_file(state->code);
    if (step)
        note(rotation, vp_format("the clock was set by %+.1f s", (double)step / (double)VP_SECOND));
}

static void govern(struct vp_rotation *rotation, uint64_t now, const struct vp_per_file *state)
{
    struct vp_governor *governor = &rotation->governor;
    const struct vp_metrics *metrics = rotation->metrics;
    uint64_t cost = metrics->cpu_time + metrics->pause_time;
    for (size_t i = 0; i < VP_MAX_DESTINATIONS; i++)
        cost += metrics->push[i].cpu_time;
    if (!vp_governor_review(governor, now, VP_MAX(cost, governor->cost), rotation->limits->budget))
        return;
    /* A window has one rate. */
    vp_governor_set_timers(governor, rotation->sources);
    turn(rotation, now, state);
    rotation->metrics->frequency = governor->rate.now;
    note(rotation,
         vp_format("the rate is now %u Hz of %u, as profiling took %.2f%% of a CPU (--max-overhead)",
                   governor->rate.now, governor->rate.full, 100 * governor->load));
}

static bool is_large(const struct vp_rotation *rotation, uint64_t bytes)
{
    return bytes > rotation->limits->max_bytes / WINDOWS_IN_LIMIT;
}

static void flush(struct vp_rotation *rotation, uint64_t now, const struct vp_per_file *state)
{
    struct vp_err err;
    /* Not at first sight: a new file would make an rm -r that is still at work fail. */
    if (rotation->displaced)
        check_folder(rotation);
    else
        rotation->displaced = !vp_windows_are_in_place(rotation->windows);
    if (!vp_windows_flush(rotation->windows, now, &err))
        set_failing(rotation, true, &err);
    if (vp_windows_clock_step(rotation->windows) || rotation->failing || rotation->must_turn ||
        is_large(rotation, vp_windows_current_bytes(rotation->windows)))
        turn(rotation, now, state);
    rotation->flushed = now;
}

static void close_ended(struct vp_rotation *rotation, uint64_t now, const struct vp_per_file *state)
{
    uint64_t grace = VP_MIN(VP_MAX(rotation->limits->window, VP_SECOND), LONGEST_GRACE);
    for (uint64_t end;
         (end = vp_windows_oldest_end(rotation->windows)) &&
         (now >= end + grace || is_large(rotation, vp_windows_open_bytes(rotation->windows) / 2));) {
        check_folder(rotation);
        vp_jits_close_file(state->jits, end, vp_late_names_taker(rotation->late_names));
        vp_windows_close_oldest(rotation->windows);
        malloc_trim(0);
    }
}

bool vp_rotation_begin(struct vp_rotation *rotation, uint64_t now, struct vp_err *err)
{
    rotation->late_names = vp_late_names_new(rotation->spool, rotation->metrics, rotation->say);
    rotation->window_began = rotation->flushed = now;
    rotation->metrics->frequency = rotation->governor.rate.now;
    trim(rotation, 0);
    set_failing(rotation, !vp_windows_turn(rotation->windows, now, rotation->governor.rate, err), err);
    return !rotation->failing || err->kind != VP_E_DENIED;
}

uint64_t vp_rotation_tend(struct vp_rotation *rotation, uint64_t now, const struct vp_per_file *state)
{
    govern(rotation, now, state);
    uint64_t due = vp_governor_drive(&rotation->governor, rotation->sources, now);
    if (now >= rotation->window_began + rotation->limits->window)
        turn(rotation, now, state);
    if (now - rotation->flushed >= FLUSH_INTERVAL)
        flush(rotation, now, state);
    close_ended(rotation, now, state);
    uint64_t names_due = vp_late_names_tend(rotation->late_names, now);
    due = VP_MIN(due, names_due);
    vp_syncs_collect(&rotation->spool->syncs);
    trim(rotation, vp_windows_open_bytes(rotation->windows));
    return VP_MIN(due, rotation->window_began + rotation->limits->window);
}

void vp_rotation_end(struct vp_rotation *rotation, uint64_t now)
{
    check_folder(rotation);
    vp_late_names_free(rotation->late_names);
    vp_windows_free(rotation->windows, now);
    vp_syncs_finish(&rotation->spool->syncs);
    rotation->windows = NULL;
    trim(rotation, 0);
}
