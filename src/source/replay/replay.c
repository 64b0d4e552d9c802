#include "source/replay/replay.h"

#include <sys/mman.h>

#include "base/clock.h"
#include "base/file.h"
#include "stream/event_log.h"

enum { EVENTS_PER_DRAIN = 4096 };

struct replay {
    struct vp_source source;
    struct vp_cursor event_log;
    uint64_t shift; /* from the event log's times to this recording's */
    bool has_machine;
    uint32_t counters;
    struct vp_event_log_room room;
};

/* A profile defines its machines and counters before it uses them, so an event log must too. */
static bool is_in_order(struct replay *replay, const struct vp_event *event)
{
    replay->has_machine |= event->kind == VP_EVENT_MACHINE;
    if (event->kind == VP_EVENT_COUNTER)
        return replay->counters < 64 && event->counter.number == replay->counters++;
    return replay->has_machine &&
           (event->kind != VP_EVENT_RAW_SAMPLE || event->raw.counter < replay->counters);
}

static void drain(struct vp_source *source, const struct vp_sink *sink)
{
    struct replay *replay = (struct replay *)source;
    for (int i = 0; i < EVENTS_PER_DRAIN && !source->ended; i++) {
        struct vp_event event;
        source->ended = vp_cursor_left(&replay->event_log) == 0;
        if (source->ended)
            return;
        source->ended =
            !vp_event_log_decode(&replay->event_log, &event, &replay->room) || !is_in_order(replay, &event);
        if (source->ended) {
            if (replay->has_machine)
                vp_emit_note(sink, 0, "the event log is cut short or damaged: the rest is left out", "");
            return;
        }
        if (event.time && !replay->shift)
            replay->shift = vp_now() - event.time;
        event.time += replay->shift;
        if (event.kind == VP_EVENT_LOST)
            event.lost.time = event.time;
        if (event.kind == VP_EVENT_RAW_SAMPLE)
            event.raw.lasting = true;
        vp_emit(sink, &event);
    }
}

static void stop(struct vp_source *source, const struct vp_sink *sink)
{
    (void)sink;
    source->ended = true;
}

static void free_source(struct vp_source *source)
{
    struct replay *replay = (struct replay *)source;
    munmap((void *)replay->event_log.base, replay->event_log.length);
    free(replay);
}

struct vp_source *vp_replay_source_open(const char *path, struct vp_err *err)
{
    static const struct vp_source_ops ops = {.drain = drain, .stop = stop, .free = free_source};
    struct stat status;
    VP_CLOSED int fd = vp_open_regular(path, &status);
    if (fd < 0)
        return vp_fail_errno_null(err, "make one with record --save-events FILE", "cannot open %s", path);
    char magic[sizeof VP_EVENT_LOG_MAGIC - 1];
    if (!vp_read_at(fd, 0, magic, sizeof magic) || memcmp(magic, VP_EVENT_LOG_MAGIC, sizeof magic) != 0)
        return vp_fail_null(err, VP_E_CORRUPT, "make one with record --save-events FILE",
                            "%s is not an event log of this release", path);
    void *bytes = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (bytes == MAP_FAILED)
        return vp_fail_errno_null(err, NULL, "cannot read %s", path);
    struct replay *replay = vp_new(struct replay);
    replay->source = (struct vp_source){.ops = &ops, .fd = -1};
    replay->event_log = vp_cursor_on(bytes, (size_t)status.st_size);
    vp_cursor_take(&replay->event_log, sizeof magic);
    return &replay->source;
}
