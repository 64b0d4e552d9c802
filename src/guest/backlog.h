/* backlog.h: the samples that wait for a file, and all that came after them. They leave in the order in which
 * they came, since a late name applies to what is before it, and KVM's samples are paired by their times. */
#pragma once

#include "guest/postponed.h"
#include "stream/event.h"

/* All zero but `sink` is empty. */
struct vp_backlog {
    struct vp_sink sink;
    VP_VEC(struct vp_held_event) events;
    size_t gone; /* how many of those have left */
    size_t bytes;
    vp_frames frames;
};

static inline bool vp_backlog_is_empty(const struct vp_backlog *backlog)
{
    return backlog->gone == backlog->events.count;
}

/* What takes the place of a walk's own end, if it gave one frame and if it gave more; VP_END_COUNT: nothing.
 */
struct vp_end_rule {
    uint8_t for_leaf, for_stack;
};

static inline uint8_t vp_end_by_rule(struct vp_end_rule rule, size_t depth, uint8_t end)
{
    uint8_t other = depth == 1 ? rule.for_leaf : rule.for_stack;
    return other == VP_END_COUNT ? end : other;
}

/* Copies the sample, and takes over `postponed`, which may be NULL. */
void vp_backlog_add(struct vp_backlog *backlog, const struct vp_sample *sample,
                    struct vp_postponed *postponed, struct vp_end_rule rule);
/* A sink's function. Late names wait their turn, and all else is passed on. */
void vp_backlog_emit(void *backlog, const struct vp_event *event);
/* Passes on the first event, unless there is none or it is to wait. One that came before `given_up` does not.
 */
bool vp_backlog_release(struct vp_backlog *backlog, uint64_t given_up);
/* It must be empty. */
void vp_backlog_free(struct vp_backlog *backlog);
