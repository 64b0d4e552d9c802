#include "source/perf/catching.h"

#include <sys/epoll.h>

#include "perfabi/registers.h"
#include "source/perf/targets.h"

/* On a whole machine every sample wakes the catcher, which an idle script is not worth. */
#define IDLE_AFTER (10 * VP_SECOND)

/* A signal also wakes whoever polls the ring, so the catcher stands in for that. */
static void poll_ring(const struct vp_perf_events *events, size_t ring, bool polled)
{
    epoll_ctl(events->poll_fd, polled ? EPOLL_CTL_ADD : EPOLL_CTL_DEL, events->ring_owners.at[ring],
              &(struct epoll_event){.events = EPOLLIN});
}

/* With a sample at each occurrence, the catcher's own context switches would wake it without end. */
static bool may_wake(const struct vp_perf_events *events, const struct vp_perf_event *event)
{
    return event->for_host && event->period != 1 &&
           events->counters[event->counter].class != VP_COUNTS_OFF_CPU;
}

static void watch_new_events(struct vp_catching *catching, const struct vp_perf_events *events)
{
    for (size_t i = catching->watched; i < events->all.count; i++)
        if (!events->rings.at[events->all.at[i].ring].sideband)
            poll_ring(events, events->all.at[i].ring, false);
    for (; catching->watched < events->all.count; catching->watched++) {
        const struct vp_perf_event *event = &events->all.at[catching->watched];
        const struct vp_ring *ring = &events->rings.at[event->ring];
        struct perf_event_attr layout = {.sample_type = event->sample_type,
                                         .read_format = event->read_format,
                                         .sample_regs_user = vp_perf_register_mask()};
        if (!ring->sideband && event->fd >= 0 &&
            !(may_wake(events, event) && vp_catcher_watch(catching->catcher, event->fd, &layout, ring)))
            poll_ring(events, event->ring, true);
    }
}

static void go_idle(struct vp_catching *catching, const struct vp_perf_events *events)
{
    VP_EACH (event, &events->all)
        vp_catcher_ignore(event->fd);
    for (size_t ring = 0; ring < events->rings.count; ring++)
        poll_ring(events, ring, true);
    catching->watched = 0;
}

void vp_catching_tend(struct vp_catching *catching, struct vp_perf_events *events)
{
    if (!catching->catcher)
        return;
    vp_catcher_acknowledge(catching->catcher);
    if (vp_catcher_has_programs(catching->catcher) &&
        (vp_scope_is_family(events->options->scope) || vp_now() < catching->last_use + IDLE_AFTER))
        watch_new_events(catching, events);
    else if (catching->watched > 0)
        go_idle(catching, events);
}

void vp_catching_set_program(struct vp_catching *catching, struct vp_perf_events *events, uint32_t pid,
                             const struct vp_process_program *program)
{
    if (!events->stack_bytes || events->options->scope == VP_PERF_GUESTS_ONLY)
        return;
    if (!catching->catcher)
        catching->catcher = vp_catcher_new(events->poll_fd);
    vp_catcher_set_program(catching->catcher, pid, program);
    if (program->count == 0)
        return;
    catching->last_use = vp_now();
    watch_new_events(catching, events);
}

void vp_catching_lend(struct vp_catching *catching, struct vp_event *sample)
{
    if (catching->catcher && vp_catcher_lend(catching->catcher, sample))
        catching->last_use = sample->time;
}
