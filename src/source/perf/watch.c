#include "source/perf/watch.h"

#include "base/clock.h"
#include "source/perf/proc_stat.h"

#define LOOK_INTERVAL (500 * VP_MILLISECOND)
#define LEAST_SILENCE (750 * VP_MILLISECOND)
enum { MISSED_SAMPLES = 20 };

static bool is_watched(const struct vp_perf_counter *counter)
{
    return counter->class <= VP_COUNTS_STEADILY && counter->side == VP_BOTH_SIDES;
}

void vp_watch_start(struct vp_watch *watch, const struct vp_perf_events *events)
{
    for (size_t i = 0; i < events->counter_count && !watch->places; i++) {
        if (is_watched(&events->counters[i])) {
            watch->places = vp_alloc(events->rings.count * events->counter_count, sizeof *watch->places);
            watch->times = vp_alloc(VP_MAX_CPUS, sizeof *watch->times);
        }
    }
    watch->looked = vp_now();
}

void vp_watch_see(struct vp_watch *watch, const struct vp_perf_events *events, uint32_t ring,
                  uint32_t counter)
{
    for (uint32_t i = 0; watch->places && i < events->counter_count; i++)
        watch->places[ring * events->counter_count + i].samples += counter == i || counter == UINT32_MAX;
}

/* The time that each CPU has worked since the last call. */
static struct vp_cpu_times *read_work(struct vp_watch *watch)
{
    struct vp_cpu_times *added = vp_alloc(VP_MAX_CPUS, sizeof *added);
    VP_FREED char *text = vp_proc_stat();
    struct vp_stat_line line;
    for (char *rest = text; vp_proc_stat_next(&rest, &line);) {
        uint64_t cpu = line.cpu;
        if (cpu >= VP_MAX_CPUS)
            continue;
        struct vp_cpu_times now = {line.user, line.kernel + line.soft_interrupts};
        added[cpu] = (struct vp_cpu_times){now.user - VP_MIN(now.user, watch->times[cpu].user),
                                           now.kernel - VP_MIN(now.kernel, watch->times[cpu].kernel)};
        watch->times[cpu] = now;
    }
    return added;
}

static bool has_dried_up(struct vp_watched *place, const struct vp_perf_events *events, uint32_t ring,
                         uint32_t number, struct vp_cpu_times work, uint64_t elapsed)
{
    const struct vp_perf_counter *counter = &events->counters[number];
    uint64_t busy = (counter->exclude_user ? 0 : work.user) + (counter->exclude_kernel ? 0 : work.kernel);
    /* A KVM recording's BPF program keeps samples out of the ring: a guest's, and those that nobody wants. */
    struct vp_router *router = place->samples == 0 ? events->options->router : NULL;
    uint64_t intercepted =
        router ? router->intercepted(router, events->rings.at[ring].cpu, number) : place->intercepted;
    if (place->samples > 0 || intercepted != place->intercepted) {
        *place = (struct vp_watched){.intercepted = intercepted};
        return false;
    }
    if (busy < elapsed / 10) {
        place->was_dry = false;
        return false;
    }
    struct vp_perf_reading now = vp_perf_events_read(events, ring, number);
    /* The event ran for part of the time, and the CPU worked in its modes for part: they overlap this much.
     */
    uint64_t both = now.running - place->running + busy;
    if (place->was_dry && both > elapsed) {
        place->dry_time += both - elapsed;
        place->dry_count += now.count - place->count;
    }
    place->was_dry = true;
    place->running = now.running;
    place->count = now.count;
    if (place->dry_time < LEAST_SILENCE)
        return false;
    return counter->period ? place->dry_count == 0 || place->dry_count / MISSED_SAMPLES > counter->period
                           : place->dry_time / MISSED_SAMPLES > VP_SECOND / events->frequency;
}

uint32_t vp_watch_look(struct vp_watch *watch, const struct vp_perf_events *events, uint64_t now)
{
    if (!watch->places || now - watch->looked < LOOK_INTERVAL)
        return 0;
    VP_FREED struct vp_cpu_times *work = read_work(watch);
    uint32_t dried = 0;
    for (uint32_t ring = 0; ring < events->rings.count; ring++)
        for (uint32_t i = 0; !events->rings.at[ring].sideband && i < events->counter_count; i++)
            if (is_watched(&events->counters[i]) &&
                has_dried_up(&watch->places[ring * events->counter_count + i], events, ring, i,
                             work[events->rings.at[ring].cpu], now - watch->looked))
                dried |= 1u << i;
    watch->looked = now;
    return dried;
}

void vp_watch_free(struct vp_watch *watch)
{
    free(watch->places);
    free(watch->times);
}
