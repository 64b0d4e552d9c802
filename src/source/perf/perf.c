#include "source/perf/perf.h"

#include <inttypes.h>
#include <sys/utsname.h>

#include "base/clock.h"
#include "base/cpu.h"
#include "base/file.h"
#include "base/remedy.h"
#include "perfabi/access.h"
#include "perfabi/open.h"
#include "perfabi/records.h"
#include "perfabi/registers.h"
#include "source/perf/catching.h"
#include "source/perf/counters.h"
#include "source/perf/events.h"
#include "source/perf/kernel_survey.h"
#include "source/perf/off_cpu.h"
#include "source/perf/origin.h"
#include "source/perf/shortfall.h"
#include "source/perf/survey.h"
#include "unwind/arch.h"

/* The kernel lifts a throttle at the next tick, and no tick is longer. */
#define LONGEST_THROTTLE (10 * VP_MILLISECOND)
#define LIVENESS_INTERVAL (50 * VP_MILLISECOND)
enum { DEFAULT_RATE_LIMIT = 100000 }; /* of the kernel, which lowers it when interrupts take too long */

struct perf_source {
    struct vp_source source;
    struct vp_perf_events events;
    struct vp_targets targets;
    struct vp_shortfall shortfall;
    struct perf_event_attr layout; /* of the sample at hand */
    struct vp_survey survey;
    struct vp_kernel_survey kernel;
    const struct vp_sink *sink;
    struct vp_map owners; /* see is_duplicate */
    bool sideband_lost, said_sideband_lost;
    uint64_t liveness_checked, settled;
    struct vp_counters counters;
    struct vp_catching catching;
    struct vp_off_cpu off_cpu; /* its interval is 0 if it is not recorded */
};

static void emit_lost(struct perf_source *perf, const struct vp_ring *ring, uint64_t time, uint64_t count,
                      enum vp_loss cause)
{
    if (count == 0)
        return;
    vp_watch_see(&perf->counters.watch, &perf->events, (uint32_t)(ring - perf->events.rings.at), UINT32_MAX);
    perf->shortfall.lost += count;
    /* Without the host, the machine is a guest, whose CPUs are not these. */
    uint32_t cpu = perf->source.serves ? VP_NO_CPU : ring->cpu;
    vp_emit_lost(perf->sink, (struct vp_lost){time, count, perf->source.machine, cpu, (uint8_t)cause});
}

static uint64_t owner_key(uint32_t tid, uint32_t ring, uint32_t counter)
{
    return (uint64_t)tid << 32 | ring * VP_MAX_COUNTERS | counter;
}

/* A thread with two events for one counter on one CPU would count twice: the first that fires owns it. */
static bool is_duplicate(struct perf_source *perf, const struct vp_perf_event *event, uint32_t tid)
{
    if (!perf->targets.may_overlap || !event->of_task)
        return false;
    uint64_t own = (uint64_t)(event - perf->events.all.at) + 1;
    uint64_t key = owner_key(tid, event->ring, event->counter), owner = vp_map_get(&perf->owners, key);
    if (!owner)
        vp_map_put(&perf->owners, key, own);
    return owner && owner != own;
}

static void forget_owners(struct perf_source *perf, uint32_t tid)
{
    for (uint32_t ring = 0; perf->owners.count > 0 && ring < perf->events.rings.count; ring++)
        for (uint32_t counter = 0; counter < perf->events.counter_count; counter++)
            vp_map_remove(&perf->owners, owner_key(tid, ring, counter));
}

static void on_sample(struct perf_source *perf, struct vp_ring *ring, const struct perf_event_header *record,
                      struct vp_event *out)
{
    const struct vp_perf_event *event = vp_perf_origin_of(&perf->events, record);
    perf->layout.read_format = event ? event->read_format : 0;
    perf->layout.sample_period = event ? event->period : 0;
    perf->layout.sample_type = event ? event->sample_type : 0;
    if (!event || !vp_perf_parse_sample(vp_arch_of(vp_host_cpu.abi)->name, &perf->layout, record, out)) {
        emit_lost(perf, ring, out->time, 1, VP_LOSS_BAD_RECORD);
        return;
    }
    struct vp_router *router = perf->events.options->router;
    out->raw.counter = event->counter;
    if (router && event->for_guests)
        router->restore(router, out);
    /* Without stacks, the kernel's chain is there only for the idle task. */
    out->raw.has_stacks = perf->events.stack_bytes > 0;
    if (!out->raw.has_stacks && out->pid != 0)
        out->raw.kernel_depth = out->raw.kernel_chain_cut = 0;
    if (perf->events.copier)
        vp_copier_lend(perf->events.copier, out);
    else
        vp_catching_lend(&perf->catching, out);
    const struct vp_perf_counter *counter = &perf->events.counters[event->counter];
    perf->counters.samples[event->counter]++;
    perf->events.all.at[event - perf->events.all.at].period_began = out->time;
    vp_watch_see(&perf->counters.watch, &perf->events, event->ring, event->counter);
    if (counter->class == VP_COUNTS_TIME && !event->standby)
        out->raw.weight = vp_perf_clock_interval(&perf->events, event->period);
    out->raw.owner = router ? router->owner(router, out) : NULL;
    bool of_target =
        event->for_host && vp_targets_own(&perf->targets, event, out) && !is_duplicate(perf, event, out->tid);
    bool wanted =
        out->raw.owner ? event->for_guests : of_target && vp_side_admits(counter->side, out->raw.in_guest);
    if (event->for_host && !event->standby)
        vp_shortfall_see(&perf->shortfall, &out->raw, of_target && out->pid != 0);
    if (!wanted)
        return;
    vp_kernel_survey_name(&perf->kernel, &out->raw, perf->sink);
    out->raw.lasting = counter->class != VP_COUNTS_OFF_CPU;
    if (out->raw.lasting)
        vp_emit(perf->sink, out);
    else
        vp_off_cpu_leave(&perf->off_cpu, out);
}

/* Between its samples, as it is throttled; 0 if the event has no steady pace. */
static double interval_of(const struct vp_perf_events *events, const struct vp_perf_event *event,
                          uint64_t now)
{
    const struct vp_perf_counter *counter = &events->counters[event->counter];
    if (!event->period || counter->class == VP_COUNTS_TIME)
        return (double)vp_perf_clock_interval(events, event->period);
    if (counter->class == VP_COUNTS_CYCLES)
        return (double)event->period / events->cycles_per_nanosecond;
    return vp_perf_counter_is_hardware(counter) && now > event->period_began
               ? (double)(now - event->period_began)
               : 0;
}

static void on_throttle(struct perf_source *perf, struct vp_ring *ring,
                        const struct perf_event_header *record)
{
    struct vp_cursor body = vp_perf_body(record);
    uint64_t time = vp_cursor_u64(&body);
    struct vp_perf_event *event = vp_perf_event_with_id(&perf->events, vp_cursor_u64(&body));
    if (!event)
        return;
    uint64_t since = event->throttled_since;
    event->throttled_since = record->type == PERF_RECORD_THROTTLE ? time : 0;
    if (record->type == PERF_RECORD_THROTTLE) {
        event->interval = interval_of(&perf->events, event, time);
        return;
    }
    event->period_began = time;
    if (since == 0)
        return;
    event->missed +=
        event->interval > 0 ? (double)VP_MIN(time - since, LONGEST_THROTTLE) / event->interval : 1;
    uint64_t missed = (uint64_t)event->missed;
    event->missed -= (double)missed;
    emit_lost(perf, ring, time, missed, VP_LOSS_THROTTLED);
}

static void on_lost(struct perf_source *perf, struct vp_ring *ring, const struct perf_event_header *record,
                    uint64_t time)
{
    struct vp_cursor body = vp_perf_body(record);
    if (record->type == PERF_RECORD_LOST)
        vp_cursor_u64(&body); /* id */
    uint64_t count = vp_cursor_u64(&body);
    if (record->type == PERF_RECORD_LOST_SAMPLES) {
        emit_lost(perf, ring, time, count, VP_LOSS_BY_HARDWARE);
        return;
    }
    perf->sideband_lost |= ring->sideband;
    if (ring->sideband)
        return;
    ring->reported_lost += count;
    if (perf->events.copier)
        vp_copier_lost_step(perf->events.copier, ring->cpu);
    emit_lost(perf, ring, time, count, VP_LOSS_RING_FULL);
}

static void on_record(void *context, struct vp_ring *ring, const struct perf_event_header *record,
                      uint64_t time)
{
    struct perf_source *perf = context;
    struct vp_event event = {.machine = perf->source.machine, .time = time};
    if (record->type == PERF_RECORD_SAMPLE) {
        on_sample(perf, ring, record, &event);
    } else if (record->type == PERF_RECORD_LOST || record->type == PERF_RECORD_LOST_SAMPLES) {
        on_lost(perf, ring, record, time);
    } else if (record->type == PERF_RECORD_THROTTLE || record->type == PERF_RECORD_UNTHROTTLE) {
        on_throttle(perf, ring, record);
    } else if (record->type == PERF_RECORD_SWITCH || record->type == PERF_RECORD_SWITCH_CPU_WIDE) {
        if (!(record->misc & PERF_RECORD_MISC_SWITCH_OUT))
            vp_off_cpu_return(&perf->off_cpu, vp_perf_record_tid(record), time);
        else if (record->misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT)
            vp_off_cpu_preempted(&perf->off_cpu, vp_perf_record_tid(record));
    } else if (vp_perf_parse_sideband(record, &event)) {
        if (vp_scope_is_family(perf->events.options->scope))
            vp_family_apply(&perf->targets.family, &event);
        if (event.kind == VP_EVENT_MAP)
            vp_survey_complete_mapping(&perf->survey, event.tid, &event.map);
        else if (event.kind == VP_EVENT_EXIT)
            forget_owners(perf, event.tid);
        if (event.kind == VP_EVENT_EXIT && perf->off_cpu.interval)
            vp_off_cpu_exit(&perf->off_cpu, event.tid, time);
        vp_emit(perf->sink, &event);
    }
}

static void survey_processes(struct perf_source *perf)
{
    const struct vp_perf_options *options = perf->events.options;
    VP_FREED vp_ids pids =
        vp_scope_is_family(options->scope) ? vp_targets_find_family(&perf->targets) : (vp_ids){0};
    if (!vp_scope_is_family(options->scope) || options->router) {
        pids.count = 0;
        vp_proc_processes(&pids);
    }
    VP_EACH (pid, &pids)
        vp_survey_process(&perf->survey, *pid, perf->sink);
}

/* Its CPUs are those that have been sampled. */
static void describe_machine(struct perf_source *perf)
{
    const struct vp_perf_events *events = &perf->events;
    const struct vp_perf_options *options = events->options;
    struct utsname system = {0};
    uname(&system);
    uint32_t cpus = 0;
    VP_EACH (ring, &events->rings)
        cpus += !ring->sideband;
    if (options->scope != VP_PERF_GUESTS_ONLY)
        vp_emit(perf->sink,
                &(struct vp_event){.kind = VP_EVENT_MACHINE,
                                   .machine = perf->source.machine,
                                   .description = {"host", "host", system.release,
                                                   events->copier ? VP_METHOD_STACKS_BY_BPF : "perf events",
                                                   cpus, (uint32_t)events->frequency}});
}

static void say_rate_is_lowered(const struct perf_source *perf)
{
    const struct vp_perf_events *events = &perf->events;
    bool all_clocks = true;
    for (size_t i = 0; i < events->counter_count; i++)
        all_clocks &=
            events->counters[i].class == VP_COUNTS_TIME || events->counters[i].class == VP_COUNTS_OFF_CPU;
    uint64_t wanted =
        VP_MIN(events->options->frequency, all_clocks ? VP_SECOND / VP_SHORTEST_TIMER : UINT64_MAX);
    VP_FREED char *remedy =
        vp_format("%s%" PRIu64, VP_SET_SAMPLE_RATE, VP_MAX(wanted, (uint64_t)DEFAULT_RATE_LIMIT));
    vp_emit_notef(perf->sink, perf->source.machine,
                  wanted > events->frequency ? remedy : "no clock goes faster",
                  "the rate is lowered to %" PRIu64 " Hz, the kernel's limit", events->frequency);
}

/* The ledger tells the user to raise these two, so it must be said when that has no effect. */
static void say_sizes_are_lowered(const struct perf_source *perf)
{
    const struct vp_perf_events *events = &perf->events;
    const struct vp_perf_options *options = events->options;
    if (options->ring_bytes && events->ring_size < events->wanted_ring_size) {
        /* The ring of mappings takes up to half as much again, and each has a page of its own. */
        VP_FREED char *remedy =
            vp_format("%s%zu", VP_SET_LOCKED_MEMORY, 2 * events->wanted_ring_size / VP_KIB);
        vp_emit_notef(perf->sink, perf->source.machine, remedy,
                      "--buffer-size is lowered to %zuK, as no more memory may be locked",
                      events->ring_size / VP_KIB);
    }
    if (events->why_no_copier.kind != VP_E_NONE && options->copier_bytes > 64 * VP_KIB &&
        options->scope != VP_PERF_GUESTS_ONLY)
        vp_emit_notef(perf->sink, perf->source.machine, events->why_no_copier.remedy,
                      "--stack-size is lowered to 64K for the host, as BPF does not copy its stacks: %s",
                      events->why_no_copier.cause);
}

static void describe_events(struct perf_source *perf)
{
    const struct vp_perf_events *events = &perf->events;
    const struct vp_perf_options *options = events->options;
    describe_machine(perf);
    vp_counters_describe(&perf->counters);
    if (events->short_of_memory)
        vp_emit_notef(perf->sink, perf->source.machine, VP_LOCKED_MEMORY_REMEDY,
                      "so little memory may be locked that the buffers are small, and stacks end at %u bytes",
                      events->stack_bytes);
    if (events->user_only)
        vp_emit_notef(perf->sink, perf->source.machine, vp_paranoid_remedy(1),
                      "time in the kernel is left out, as kernel.perf_event_paranoid is %d",
                      vp_perf_paranoid_level());
    if (events->frequency < options->frequency)
        say_rate_is_lowered(perf);
    say_sizes_are_lowered(perf);
    if (perf->targets.denied_child)
        vp_emit_notef(perf->sink, perf->source.machine, VP_RUN_AS_ROOT,
                      "the child process %u is left out: it is another user's", perf->targets.denied_child);
}

static void describe(struct vp_source *source, const struct vp_sink *sink)
{
    struct perf_source *perf = (struct perf_source *)source;
    perf->sink = perf->off_cpu.sink = perf->counters.sink = sink;
    describe_events(perf);
    const struct vp_perf_options *options = perf->events.options;
    perf->kernel.generated_code = perf->targets.follows_kernel_symbols;
    if (!perf->events.user_only)
        vp_kernel_survey_start(&perf->kernel, perf->events.poll_fd,
                               options->use_bpf && !options->all_kernel_names && !options->router, sink);
    if (options->scope == VP_PERF_COMMAND && !options->router)
        return;
    /* What changes during the survey is in the sideband rings, and is applied on top of it. */
    vp_rings_drain(perf->events.rings.at, perf->events.rings.count, vp_now(), on_record, perf);
    survey_processes(perf);
}

static void start(struct vp_source *source)
{
    struct perf_source *perf = (struct perf_source *)source;
    perf->counters.started = perf->settled = vp_now();
    vp_watch_start(&perf->counters.watch, &perf->events);
    vp_perf_events_enable(&perf->events, true);
    vp_shortfall_restart(&perf->shortfall, perf->counters.started);
}

static bool any_target_alive(const struct perf_source *perf)
{
    for (size_t i = 0; i < perf->events.options->pids.count; i++)
        if (vp_proc_is_alive(perf->targets.processes.at[i]))
            return true;
    return false;
}

static void print_state(const struct vp_source *source, FILE *out)
{
    const struct perf_source *perf = (const struct perf_source *)source;
    const struct vp_perf_events *events = &perf->events;
    vp_counters_print(&perf->counters, out);
    VP_EACH (ring, &events->rings)
        fprintf(out, "  ring of CPU %u for %s: %zu KiB; %" PRIu64 " bytes read, %" PRIu64 " records lost\n",
                ring->cpu, ring->sideband ? "mappings" : "samples", ring->size / VP_KIB, ring->tail,
                ring->reported_lost);
    fprintf(out, "  %zu perf events are open; stacks are %s\n", events->all.count,
            events->copier        ? "copied by BPF"
            : events->stack_bytes ? "copied by perf"
                                  : "off");
    VP_EACH (cgroup, &perf->targets.cgroups) {
        VP_FREED char *path = vp_text_printable(cgroup->path ? cgroup->path : events->options->cgroup);
        fprintf(out, "  each CPU samples the cgroup %s\n", path);
    }
    if (perf->targets.any_by_task)
        fputs("  tasks are sampled by events that they inherit\n", out);
    if (!events->copier && events->why_no_copier.kind != VP_E_NONE)
        fprintf(out, "  BPF does not copy them: %s%s%s\n", events->why_no_copier.cause,
                *events->why_no_copier.remedy ? "; " : "", events->why_no_copier.remedy);
}

static void drain_rings(struct perf_source *perf, uint64_t now)
{
    if (!perf->events.user_only) {
        vp_rings_drain(perf->events.rings.at, perf->events.rings.count, perf->kernel.confirmed, on_record,
                       perf);
        vp_kernel_survey_update(&perf->kernel, perf->sink);
    }
    struct vp_copier *copier = perf->events.copier;
    if (copier)
        vp_copier_acknowledge(copier);
    vp_rings_drain(perf->events.rings.at, perf->events.rings.count, now, on_record, perf);
    VP_EACH (ring, &perf->events.rings)
        if (copier && !ring->sideband)
            emit_lost(perf, ring, now, vp_copier_take_lost(copier, ring->cpu), VP_LOSS_RING_FULL);
}

static void tend_targets(struct perf_source *perf, uint64_t now)
{
    VP_FREED vp_ids cpus = vp_targets_tend(&perf->targets, now);
    if (cpus.count == 0)
        return;
    VP_EACH (cpu, &cpus)
        vp_emit_notef(perf->sink, perf->source.machine, "", "CPU %u came online during the recording", *cpu);
    vp_watch_free(&perf->counters.watch);
    perf->counters.watch = (struct vp_watch){0};
    vp_watch_start(&perf->counters.watch, &perf->events);
    describe_machine(perf);
    survey_processes(perf);
}

/* What is missing is settled first, for it is in the unit of the cycles. */
static void mind_counters(struct perf_source *perf, uint64_t now)
{
    uint32_t dried = vp_counters_look(&perf->counters, now);
    if (!dried)
        return;
    vp_shortfall_read(&perf->shortfall, now);
    vp_shortfall_settle(&perf->shortfall, false);
    vp_counters_replace(&perf->counters, dried, now);
    vp_shortfall_restart(&perf->shortfall, vp_now());
    perf->source.finishes |= perf->events.options->strict;
}

static void drain(struct vp_source *source, const struct vp_sink *sink)
{
    struct perf_source *perf = (struct perf_source *)source;
    bool compares = perf->events.running && vp_shortfall_is_due(&perf->shortfall, vp_now());
    if (compares)
        vp_shortfall_read(&perf->shortfall, vp_now());
    uint64_t now = vp_now();
    drain_rings(perf, now);
    if (compares)
        vp_shortfall_settle(&perf->shortfall, false);
    if (perf->events.running)
        tend_targets(perf, now);
    mind_counters(perf, now);
    vp_catching_tend(&perf->catching, &perf->events);
    if (perf->off_cpu.interval && now - perf->settled >= VP_SECOND)
        vp_off_cpu_settle(&perf->off_cpu, perf->settled = now);
    if (perf->sideband_lost) {
        if (!perf->said_sideband_lost)
            vp_emit_note(sink, source->machine,
                         "the kernel dropped records of processes and mappings, so these were read again; "
                         "some short-lived code may be unnamed",
                         "raise --buffer-size");
        perf->said_sideband_lost = true;
        perf->sideband_lost = false;
        survey_processes(perf);
    }
    if (perf->events.options->scope == VP_PERF_PROCESSES &&
        now - perf->liveness_checked > LIVENESS_INTERVAL) {
        perf->liveness_checked = now;
        source->finishes |= !any_target_alive(perf);
    }
}

static void release(struct vp_source *source)
{
    struct perf_source *perf = (struct perf_source *)source;
    struct vp_perf_events *events = &perf->events;
    VP_EACH (ring, &events->rings)
        vp_ring_release(ring);
    if (perf->catching.catcher)
        vp_catcher_release(perf->catching.catcher);
    if (events->copier)
        vp_copier_release(events->copier);
}

static void stop(struct vp_source *source, const struct vp_sink *sink)
{
    struct perf_source *perf = (struct perf_source *)source;
    /* The time is read while the events still run, so that none is charged after their end. */
    if (perf->events.running)
        vp_shortfall_read(&perf->shortfall, vp_now());
    bool compares = perf->events.running && !perf->events.paused;
    vp_perf_events_enable(&perf->events, false);
    uint64_t end = vp_now();
    drain(source, sink);
    vp_off_cpu_settle(&perf->off_cpu, end);
    /* A loss is announced by the next record that fits, so the last one never is. Nor are samples that the
     * kernel discards for reasons of its own. */
    for (uint32_t i = 0; i < perf->events.rings.count; i++) {
        const struct vp_ring *ring = &perf->events.rings.at[i];
        uint64_t lost = ring->sideband ? 0 : vp_perf_events_lost(&perf->events, i);
        if (lost > ring->reported_lost)
            emit_lost(perf, ring, vp_now(), lost - ring->reported_lost,
                      vp_ring_was_full(ring) ? VP_LOSS_RING_FULL : VP_LOSS_BY_KERNEL);
    }
    if (compares)
        vp_shortfall_settle(&perf->shortfall, true);
    vp_counters_review(&perf->counters);
    source->ended = true;
}

static void pause_source(struct vp_source *source, bool paused)
{
    struct perf_source *perf = (struct perf_source *)source;
    vp_perf_events_pause(&perf->events, paused);
    perf->shortfall.interrupted = true;
}

static void set_process_program(struct vp_source *source, uint32_t pid,
                                const struct vp_process_program *program)
{
    struct perf_source *perf = (struct perf_source *)source;
    if (perf->events.copier)
        vp_copier_set_program(perf->events.copier, pid, program);
    else
        vp_catching_set_program(&perf->catching, &perf->events, pid, program);
}

static void free_source(struct vp_source *source)
{
    struct perf_source *perf = (struct perf_source *)source;
    vp_catcher_free(perf->catching.catcher);
    vp_perf_events_close(&perf->events);
    vp_targets_close(&perf->targets);
    vp_survey_free(&perf->survey);
    vp_kernel_survey_free(&perf->kernel);
    vp_map_free(&perf->owners);
    vp_watch_free(&perf->counters.watch);
    vp_off_cpu_free(&perf->off_cpu);
    free(perf);
}

struct vp_source *vp_perf_source_open(const struct vp_perf_options *options, uint32_t machine,
                                      struct vp_err *err)
{
    static const struct vp_source_ops ops = {
        .describe = describe, .start = start, .drain = drain, .stop = stop, .free = free_source};
    struct perf_source *perf = vp_new(struct perf_source);
    perf->kernel = (struct vp_kernel_survey){.machine = machine, .device_socket = -1, .device_count = -1};
    if (!vp_perf_events_open(&perf->events, options, err) ||
        !vp_targets_attach(&perf->targets, &perf->events, err)) {
        free_source(&perf->source);
        return NULL;
    }
    perf->source = (struct vp_source){.ops = &ops,
                                      .print_state = print_state,
                                      .pause = pause_source,
                                      .release = release,
                                      .set_process_program = set_process_program,
                                      .machine = machine,
                                      .fd = perf->events.poll_fd,
                                      .serves = options->scope == VP_PERF_GUESTS_ONLY};
    perf->survey.machine = machine;
    perf->counters = (struct vp_counters){.events = &perf->events, .machine = machine};
    for (size_t i = 0; i < perf->events.counter_count; i++)
        if (perf->events.counters[i].class == VP_COUNTS_OFF_CPU)
            perf->off_cpu.interval = vp_off_cpu_interval(&perf->events);
    perf->shortfall = (struct vp_shortfall){.targets = &perf->targets, .counters = &perf->counters};
    int64_t max_chain = vp_read_number("/proc/sys/kernel/perf_event_max_stack", PERF_MAX_STACK_DEPTH);
    perf->layout = (struct perf_event_attr){.sample_regs_user = vp_perf_register_mask(),
                                            .sample_regs_intr = vp_perf_link_mask(),
                                            .sample_max_stack = (uint16_t)VP_MIN(max_chain, UINT16_MAX)};
    return &perf->source;
}
