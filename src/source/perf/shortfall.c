#include "source/perf/shortfall.h"

#include <math.h>
#include <unistd.h>

#include "base/clock.h"

enum { EVENTS_READ_IN_A_SECOND = 1000, LEAST_SAMPLES = 5 };
#define TICK (10.0 * VP_MILLISECOND)       /* the longest, and the unit of /proc */
#define LONGEST_ACCOUNT (10.0 * VP_SECOND) /* of CPU time, after which a gap within the noise is dropped */
#define LONGEST_STALL (100.0 * VP_MILLISECOND)
#define LEAST_FOR_A_RATE (200.0 * VP_MILLISECOND)
#define ALLOWANCE 0.03 /* of the time: the ends of tasks, and periods for which interrupts were off */

/* With :G or :H, the samples are not meant to cover the time. */
static bool is_compared(const struct vp_perf_events *events, const struct vp_perf_counter *counter)
{
    return (counter->class == VP_COUNTS_TIME || counter->class == VP_COUNTS_CYCLES) &&
           counter->side == VP_BOTH_SIDES && events->options->scope != VP_PERF_GUESTS_ONLY;
}

/* The user asked for all of the time, and may not have the kernel's. */
static bool is_denied_kernel(const struct vp_perf_events *events, const struct vp_perf_counter *counter)
{
    return events->user_only && !strpbrk(counter->modifiers, "uk");
}

static bool has_one_mode(const struct vp_perf_events *events, const struct vp_perf_counter *counter)
{
    return (counter->exclude_user || counter->exclude_kernel) && !is_denied_kernel(events, counter);
}

bool vp_shortfall_is_due(const struct vp_shortfall *shortfall, uint64_t now)
{
    const struct vp_perf_events *events = shortfall->targets->events;
    return !events->paused &&
           now - shortfall->read_at >= VP_SECOND * (1 + events->all.count / EVENTS_READ_IN_A_SECOND);
}

void vp_shortfall_read(struct vp_shortfall *shortfall, uint64_t now)
{
    const struct vp_perf_events *events = shortfall->targets->events;
    bool any = false;
    for (uint32_t i = 0; i < events->counter_count; i++)
        any |= is_compared(events, &events->counters[i]);
    shortfall->read_at = now;
    if (!any)
        return;
    struct vp_cpu_time time = vp_cpu_time_of(shortfall->targets, now);
    if (time.user + time.kernel >= shortfall->cpu_time.user + shortfall->cpu_time.kernel)
        shortfall->cpu_time = time;
    for (uint32_t i = 0; i < events->counter_count; i++) {
        const struct vp_perf_counter *counter = &events->counters[i];
        if (!is_compared(events, counter))
            continue;
        struct vp_perf_reading reading = vp_perf_events_read(events, UINT32_MAX, i);
        struct vp_coverage *own = &shortfall->now[i];
        double user = (double)shortfall->cpu_time.user, kernel = (double)shortfall->cpu_time.kernel;
        own->counted = (double)reading.count;
        own->running = (double)reading.running;
        own->enabled = (double)reading.enabled;
        own->charged = !has_one_mode(events, counter) ? user + kernel : counter->exclude_user ? kernel : user;
        own->in_kernel = is_denied_kernel(events, counter) ? kernel : 0;
        own->busy = (double)time.busy;
        own->steal = (double)time.steal;
    }
}

static void add_drained(struct vp_shortfall *shortfall, uint32_t counter)
{
    const struct vp_perf_events *events = shortfall->targets->events;
    struct vp_coverage *coverage = &shortfall->now[counter];
    coverage->tasks = (double)shortfall->targets->family.joined;
    coverage->elsewhere = (double)shortfall->lost;
    /* Only with -a do the host's events serve the guests too. */
    struct vp_router *router = events->options->scope == VP_PERF_SYSTEM ? events->options->router : NULL;
    VP_EACH (ring, &events->rings)
        if (router && !ring->sideband)
            coverage->elsewhere += (double)router->intercepted(router, ring->cpu, counter);
}

static void forget(struct vp_shortfall *shortfall)
{
    for (uint32_t i = 0; i < shortfall->targets->events->counter_count; i++) {
        add_drained(shortfall, i);
        shortfall->settled[i] = shortfall->now[i];
    }
    shortfall->settled_at = shortfall->read_at;
    shortfall->interrupted = false;
}

void vp_shortfall_restart(struct vp_shortfall *shortfall, uint64_t now)
{
    vp_shortfall_read(shortfall, now);
    forget(shortfall);
}

static struct vp_coverage since(const struct vp_coverage *now, const struct vp_coverage *then)
{
    return (struct vp_coverage){now->counted - then->counted, now->running - then->running,
                                now->enabled - then->enabled, now->seen - then->seen,
                                now->own - then->own,         now->elsewhere - then->elsewhere,
                                now->charged - then->charged, now->in_kernel - then->in_kernel,
                                now->busy - then->busy,       now->steal - then->steal,
                                now->tasks - then->tasks};
}

/* In a cgroup that is not ours, and on a whole CPU, the events count for others too. */
static bool counts_strangers(const struct vp_targets *targets)
{
    enum vp_perf_scope scope = targets->events->options->scope;
    bool any = scope == VP_PERF_SYSTEM;
    VP_EACH (cgroup, &targets->cgroups)
        any |= scope != VP_PERF_CGROUP && !cgroup->is_ours;
    return any;
}

/* Times, in nanoseconds. */
struct gap {
    double due, missing, interval;
    double stalled; /* the part of `missing` in which the hypervisor may have held the CPU */
};

/* A clock's own count also has the processes that nobody reaped. But it runs on while the CPU is stolen,
 * and only the whole machine's steal is known, which may be many times the target's. So the target bears its
 * share of the steal, as far as new tasks can explain the time that is left; else it bears all. */
static double counted_without_steal(const struct vp_shortfall *shortfall, const struct vp_coverage *span,
                                    double interval)
{
    double counted = span->counted - (span->seen - span->own);
    double steal = span->steal + (shortfall->cpu_time.steal > 0 ? TICK : 0); /* /proc rounds down */
    double share = span->busy > counted ? counted / span->busy : 1;
    return fmax(counted - steal, fmin(counted - share * steal, span->charged + span->tasks * interval));
}

static struct gap gap_of_clock(const struct vp_shortfall *shortfall, const struct vp_perf_counter *counter,
                               const struct vp_coverage *span)
{
    const struct vp_perf_events *events = shortfall->targets->events;
    struct gap gap = {.due = span->charged,
                      .interval = (double)vp_perf_clock_interval(events, counter->period)};
    bool by_task = shortfall->targets->any_by_task;
    if ((by_task || !shortfall->cpu_time.is_known) && !counts_strangers(shortfall->targets) &&
        !has_one_mode(events, counter))
        gap.due = fmax(gap.due, counted_without_steal(shortfall, span, gap.interval));
    gap.missing = gap.due - span->own - span->elsewhere * gap.interval;
    /* A CPU's timer misses no task, so one that was late found the CPU stopped, as for a fault in the host.
     */
    if (!by_task)
        gap.stalled =
            fmin(fmax(span->counted - span->seen - span->elsewhere * gap.interval, 0), LONGEST_STALL);
    return gap;
}

/* Cycles that were counted and not sampled, and those of time in which they were not counted. */
static struct gap gap_of_cycles(const struct vp_shortfall *shortfall, const struct vp_perf_counter *counter,
                                const struct vp_coverage *span, double per_nanosecond)
{
    const struct vp_perf_events *events = shortfall->targets->events;
    struct gap gap = {.interval = counter->period ? (double)counter->period / per_nanosecond
                                                  : (double)VP_SECOND / (double)events->frequency};
    double uncounted = counter->exclude_kernel || counter->exclude_user ? span->in_kernel
                       : counts_strangers(shortfall->targets)           ? 0
                                                              : fmax(span->charged - span->enabled, 0);
    double part = span->seen > 0 && vp_scope_is_family(events->options->scope) ? span->own / span->seen : 1;
    gap.missing =
        part * (span->counted - span->seen) / per_nanosecond - span->elsewhere * gap.interval + uncounted;
    /* Counters lie, and no more can be missing than was charged. */
    if (shortfall->cpu_time.is_known)
        gap.missing = fmin(gap.missing, span->charged);
    gap.due = span->own / per_nanosecond + fmax(gap.missing, 0);
    return gap;
}

static double tolerance(const struct vp_shortfall *shortfall, const struct vp_perf_counter *counter,
                        struct gap gap)
{
    const struct vp_perf_events *events = shortfall->targets->events;
    enum vp_perf_scope scope = events->options->scope;
    double noise = fmax(LEAST_SAMPLES * gap.interval, ALLOWANCE * gap.due), due = fmax(gap.due, 0);
    /* The kernel charges a CPU's time, and parts a task's between the modes, by sampling at its ticks. */
    if (scope == VP_PERF_SYSTEM || has_one_mode(events, counter))
        noise += 3 * sqrt(due * TICK);
    /* Whose sample it is, is then a matter of chance. */
    if (counts_strangers(shortfall->targets))
        noise += 3 * sqrt(due * gap.interval);
    /* /proc rounds down, but a command starts from nothing. */
    bool from_nothing = scope == VP_PERF_COMMAND && shortfall->settled_at == shortfall->counters->started;
    return noise + gap.stalled + (from_nothing ? 0 : 3 * TICK);
}

static void emit_missing(const struct vp_shortfall *shortfall, uint32_t counter, enum vp_loss cause,
                         double samples, double weight_of_each)
{
    const struct vp_counters *counters = shortfall->counters;
    uint64_t time = shortfall->settled_at + (shortfall->read_at - shortfall->settled_at) / 2;
    if (samples < 0.5)
        return;
    vp_emit_lost(counters->sink,
                 (struct vp_lost){time, (uint64_t)round(samples), counters->machine, VP_NO_CPU, cause});
    vp_emit(counters->sink, &(struct vp_event){.kind = VP_EVENT_RAW_SAMPLE,
                                               .machine = counters->machine,
                                               .time = time,
                                               .pid = VP_NO_TASK,
                                               .tid = VP_NO_TASK,
                                               .raw = {.address = cause,
                                                       .weight = (uint64_t)(round(samples) * weight_of_each),
                                                       .cpu = VP_NO_CPU,
                                                       .counter = counter,
                                                       .mode = VP_MODE_UNSAMPLED}});
}

static void explain(struct vp_shortfall *shortfall)
{
    if (shortfall->explained || !shortfall->targets->any_by_task)
        return;
    shortfall->explained = true;
    vp_emit_note(
        shortfall->counters->sink, shortfall->counters->machine,
        "threads and processes that end within one period get no samples here, so their time is shown "
        "as [unsampled]",
        geteuid() == 0 ? VP_RAISE_RATE ", or record with -a" : VP_RAISE_RATE ", or record as root");
}

/* Returns the cycles of a nanosecond. */
static double measure_rate(const struct vp_shortfall *shortfall, uint32_t number,
                           const struct vp_coverage *span)
{
    double time = span->charged - span->in_kernel, cycles = span->counted;
    if (vp_scope_is_family(shortfall->targets->events->options->scope) && span->seen > 0)
        cycles *= span->own / span->seen;
    /* Where they were counted for part of the time only, that part is what they had. */
    if (span->enabled > span->running)
        time *= span->running / span->enabled;
    if (time >= LEAST_FOR_A_RATE && cycles > 0)
        vp_counters_set_rate(shortfall->counters, number, cycles / time * VP_SECOND);
    return (double)shortfall->counters->per_second[number] / VP_SECOND;
}

/* The kernel parts the modes only roughly. But a new task misses less than a period on each CPU, so whatever
 * is missing beyond that was in the kernel. */
static double part_in_kernel(const struct vp_perf_events *events, const struct vp_coverage *span,
                             struct gap gap)
{
    double of_new_tasks = span->tasks * gap.interval * (double)events->rings.count / 2;
    return fmin(gap.missing, fmax(fmax(span->in_kernel, 0), gap.missing - of_new_tasks));
}

static void settle_counter(struct vp_shortfall *shortfall, uint32_t number, bool is_last)
{
    const struct vp_perf_events *events = shortfall->targets->events;
    const struct vp_perf_counter *counter = &events->counters[number];
    add_drained(shortfall, number);
    struct vp_coverage span = since(&shortfall->now[number], &shortfall->settled[number]);
    double rate = counter->class == VP_COUNTS_TIME ? 1 : measure_rate(shortfall, number, &span);
    struct gap gap = counter->class == VP_COUNTS_TIME ? gap_of_clock(shortfall, counter, &span)
                                                      : gap_of_cycles(shortfall, counter, &span, rate);
    /* Once time is known to go missing, the last of it is no matter of chance. */
    bool is_missing =
        gap.missing > (is_last && shortfall->any_missing[number] ? 0 : tolerance(shortfall, counter, gap));
    if (is_missing) {
        double in_kernel = is_denied_kernel(events, counter) ? part_in_kernel(events, &span, gap) : 0;
        emit_missing(shortfall, number, VP_LOSS_IN_KERNEL, in_kernel / gap.interval, gap.interval * rate);
        emit_missing(shortfall, number, VP_LOSS_UNSAMPLED, (gap.missing - in_kernel) / gap.interval,
                     gap.interval * rate);
        if (gap.missing - in_kernel >= gap.interval)
            explain(shortfall);
        shortfall->any_missing[number] = true;
    }
    if (is_missing || gap.due > LONGEST_ACCOUNT)
        shortfall->settled[number] = shortfall->now[number];
}

void vp_shortfall_settle(struct vp_shortfall *shortfall, bool is_last)
{
    const struct vp_perf_events *events = shortfall->targets->events;
    if (shortfall->interrupted) {
        forget(shortfall);
        return;
    }
    /* The kernel tells of a loss with the next record that fits. Until then it would pass for unsampled time.
     */
    VP_EACH (ring, &events->rings)
        if (!is_last && !ring->sideband && vp_ring_was_full(ring))
            return;
    for (uint32_t i = 0; i < events->counter_count; i++)
        if (is_compared(events, &events->counters[i]))
            settle_counter(shortfall, i, is_last);
    shortfall->settled_at = shortfall->read_at;
}
