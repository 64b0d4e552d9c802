#include "guest/backlog.h"

#include <string.h>

#include "stream/held.h"
#include "stream/wait.h"

#define MOST_BYTES (128 * VP_MIB)

/* A late name is held as a sample whose frame has its image and symbol, and whose process is its file. */
struct vp_held_event {
    struct vp_sample *sample;
    struct vp_postponed *postponed;
    struct vp_end_rule rule;
    struct vp_late_name name; /* its `size` is 0 for a sample */
    size_t bytes;
    uint64_t came;
};

void vp_backlog_add(struct vp_backlog *backlog, const struct vp_sample *sample,
                    struct vp_postponed *postponed, struct vp_end_rule rule)
{
    struct vp_held_event held = {.postponed = postponed, rule, .came = vp_now()};
    held.bytes = postponed ? postponed->bytes : 0;
    held.sample = vp_sample_hold(sample, &held.bytes);
    backlog->bytes += held.bytes;
    vp_vec_push(&backlog->events, held);
}

void vp_backlog_emit(void *context, const struct vp_event *event)
{
    struct vp_backlog *backlog = context;
    const struct vp_late_name *name = &event->late_name;
    if (event->kind != VP_EVENT_LATE_NAME || vp_backlog_is_empty(backlog) || name->size == 0) {
        vp_emit(&backlog->sink, event);
        return;
    }
    struct vp_sample carrier = {.task = {.process = name->file ? name->file : "", "", ""},
                                &(struct vp_frame){name->image, .symbol = name->symbol},
                                .depth = 1};
    vp_backlog_add(backlog, &carrier, NULL, (struct vp_end_rule){0});
    backlog->events.at[backlog->events.count - 1].name = *name;
}

static void pass_on_name(const struct vp_backlog *backlog, const struct vp_held_event *held)
{
    struct vp_event event = {.kind = VP_EVENT_LATE_NAME, .late_name = held->name};
    event.late_name.image = held->sample->frames->image;
    event.late_name.symbol = held->sample->frames->symbol;
    event.late_name.file = held->name.file ? held->sample->task.process : NULL;
    vp_emit(&backlog->sink, &event);
}

static bool pass_on_sample(struct vp_backlog *backlog, const struct vp_held_event *held, bool without)
{
    struct vp_sample sample = *held->sample;
    if (held->postponed) {
        enum vp_stack_end end;
        backlog->frames.count = 0;
        for (size_t i = 0; i + 1 < sample.depth; i++)
            vp_vec_push(&backlog->frames, sample.frames[i]);
        if (!held->postponed->walk(held->postponed, without, &backlog->frames, &end))
            return false;
        sample.frames = backlog->frames.at;
        sample.depth = backlog->frames.count;
        sample.end = vp_end_by_rule(held->rule, sample.depth, (uint8_t)end);
        vp_wait_revise(&sample);
    }
    vp_emit_sample(&backlog->sink, &sample);
    return true;
}

bool vp_backlog_release(struct vp_backlog *backlog, uint64_t given_up)
{
    if (vp_backlog_is_empty(backlog))
        return false;
    struct vp_held_event held = backlog->events.at[backlog->gone]; /* a walk may add late names */
    if (held.name.size > 0)
        pass_on_name(backlog, &held);
    else if (!pass_on_sample(backlog, &held, held.came < given_up || backlog->bytes > MOST_BYTES))
        return false;
    if (held.postponed)
        held.postponed->free(held.postponed);
    free(held.sample);
    backlog->bytes -= held.bytes;
    if (++backlog->gone > backlog->events.count / 2) {
        backlog->events.count -= backlog->gone;
        memmove(backlog->events.at, backlog->events.at + backlog->gone, backlog->events.count * sizeof held);
        backlog->gone = 0;
    }
    return true;
}

void vp_backlog_free(struct vp_backlog *backlog)
{
    vp_vec_free(&backlog->events);
    vp_vec_free(&backlog->frames);
}
