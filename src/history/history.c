#include "history/history.h"

#include <sys/file.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "query/loader.h"

enum { PEEK_SIZE = 1024, MAX_PEEKS = 4096 };

struct outline {
    uint64_t start; /* 0: not known */
    uint64_t modified;
};

/* As far as the chunk that has its machines. */
static struct outline peek(const char *path, struct vp_profile *head)
{
    struct stat status = {0};
    VP_CLOSED int fd = vp_open_regular(path, &status);
    struct vp_loader *loader = vp_loader_new(head);
    uint8_t bytes[PEEK_SIZE];
    for (int i = 0; fd >= 0 && i < MAX_PEEKS && head->machines.count == 0; i++) {
        ssize_t count = read(fd, bytes, sizeof bytes);
        if (count <= 0 || !vp_loader_feed(loader, bytes, (size_t)count, &(struct vp_err){0}))
            break;
    }
    vp_loader_free(loader);
    return (struct outline){head->start_realtime, ((uint64_t)status.st_mtim.tv_sec + 2) * VP_SECOND};
}

static bool is_window(const struct vp_profile *profile)
{
    return vp_starts_with(profile->command, VP_DAEMON_COMMAND);
}

static uint32_t top_frequency(struct vp_history *history, const struct vp_machine *machine)
{
    bool added;
    uint32_t number = vp_intern(&history->machines, machine->name, strlen(machine->name), &added);
    if (added)
        vp_vec_push(&history->frequencies, 0);
    return history->frequencies.at[number] = VP_MAX(history->frequencies.at[number], machine->frequency);
}

void vp_history_choose(struct vp_history *history, vp_paths *paths, struct vp_period period)
{
    size_t first_kept = paths->count;
    uint64_t next_start = UINT64_MAX;
    for (size_t i = paths->count; i-- > 0;) {
        VP_SCOPED(vp_profile_free) struct vp_profile head = {0};
        struct outline own = peek(paths->at[i], &head);
        /* Its end is not known without reading it all. A file's time and its successor can each mislead. */
        bool early = own.modified < period.since && next_start < period.since && own.start < period.since;
        bool sets_rate = is_window(&head) && next_start > period.since;
        next_start = own.start ? own.start : next_start;
        history->first_start = own.start && (own.start < history->first_start || !history->first_start)
                                   ? own.start
                                   : history->first_start;
        history->last_start = VP_MAX(history->last_start, own.start);
        if (own.start && (early || own.start >= period.until)) {
            free(paths->at[i]);
            continue;
        }
        paths->at[--first_kept] = paths->at[i];
        for (size_t machine = 0; sets_rate && machine < head.machines.count; machine++)
            top_frequency(history, &head.machines.at[machine]);
        if (sets_rate && head.counters.count > 0)
            history->event_frequency = VP_MAX(history->event_frequency, head.counters.at[0].frequency);
    }
    paths->count -= first_kept;
    if (paths->count > 0)
        memmove(paths->at, paths->at + first_kept, paths->count * sizeof *paths->at);
}

/* A count is whole, so the samples of a context take turns at the two that are nearest. */
static void scale_samples(struct vp_profile *window, const double *scales)
{
    size_t count = window->contexts.count;
    VP_FREED double *carries = vp_alloc(count, sizeof *carries);
    for (size_t i = 0; i < 2 * count; i++) {
        struct vp_context scaled = window->contexts.at[i / 2];
        double exact = (double)scaled.count * scales[scaled.machine];
        scaled.count = (uint64_t)VP_MIN(exact, (double)(VP_MAX_SAMPLE_COUNT - 1)) + i % 2;
        uint64_t taken = window->contexts.at[i / 2].count - scaled.inferred;
        scaled.inferred = scaled.count - VP_MIN(taken, scaled.count);
        vp_vec_push(&window->contexts, scaled);
    }
    VP_EACH (sample, &window->samples) {
        const struct vp_context *old = &window->contexts.at[sample->context];
        if (scales[old->machine] == 1 || old->event >= window->counters.count ||
            !window->counters.at[old->event].frequency)
            continue;
        double *own = &carries[sample->context];
        sample->context = (uint32_t)count + 2 * sample->context;
        *own += (double)old->count * scales[old->machine] - (double)vp_sample_count(window, sample);
        sample->context += *own >= 0.5;
        *own -= *own >= 0.5;
        sample->weight = sample->weight * old->count / vp_sample_count(window, sample);
    }
}

void vp_history_even_out(struct vp_history *history, struct vp_profile *window)
{
    if (!is_window(window))
        return;
    VP_FREED double *scales = vp_alloc(window->machines.count, sizeof *scales);
    bool any = false;
    for (uint32_t i = 0; i < window->machines.count; i++) {
        struct vp_machine *machine = &window->machines.at[i];
        uint32_t top = top_frequency(history, machine);
        scales[i] = machine->frequency ? (double)top / machine->frequency : 1;
        machine->frequency = top;
        if (scales[i] == 1)
            continue;
        any = true;
        vp_vec_push(&window->notes,
                    (struct vp_note){
                        i, "some windows were sampled at a lower rate, and their counts are scaled up", ""});
    }
    if (!any)
        return;
    scale_samples(window, scales);
    VP_EACH (counter, &window->counters)
        counter->frequency = counter->frequency ? VP_MAX(counter->frequency, history->event_frequency) : 0;
}

void vp_history_free(struct vp_history *history)
{
    vp_intern_free(&history->machines);
    vp_vec_free(&history->frequencies);
}

bool vp_window_is_open(int fd)
{
    return flock(fd, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}
