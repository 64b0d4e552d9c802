#include "source/perf/counters.h"

#include <inttypes.h>
#include <math.h>

#include "base/clock.h"
#include "perfabi/platform.h"

enum { SURELY_DUE = 20 }; /* samples */

uint64_t vp_off_cpu_interval(const struct vp_perf_events *events)
{
    return events->frequency ? VP_SECOND / events->frequency : VP_MILLISECOND;
}

static struct vp_event description_of(const struct vp_counters *counters, uint32_t number, uint64_t missed)
{
    const struct vp_perf_counter *counter = &counters->events->counters[number];
    struct vp_counter description = {counter->name,
                                     counter->requested,
                                     counter->fallback_reason,
                                     counter->period ? 0 : counters->events->frequency,
                                     counter->period,
                                     missed,
                                     counter->class == VP_COUNTS_CYCLES ? counters->per_second[number] : 0,
                                     counters->since[number]};
    if (counter->class == VP_COUNTS_OFF_CPU) {
        description.frequency = VP_SECOND / vp_off_cpu_interval(counters->events);
        description.period = 0;
    }
    return (struct vp_event){.kind = VP_EVENT_COUNTER, .counter = {number, description}};
}

static void describe(const struct vp_counters *counters, uint32_t number, uint64_t missed)
{
    struct vp_event event = description_of(counters, number, missed);
    vp_emit(counters->sink, &event);
}

void vp_counters_set_rate(struct vp_counters *counters, uint32_t number, double per_second)
{
    if (per_second < 1 || per_second > 1e12 ||
        fabs(per_second - (double)counters->per_second[number]) < per_second / 50)
        return;
    counters->per_second[number] = (uint64_t)per_second;
    struct vp_event event = description_of(counters, number, 0);
    event.surveyed = true;
    vp_emit(counters->sink, &event);
}

void vp_counters_describe(struct vp_counters *counters)
{
    const struct vp_perf_events *events = counters->events;
    bool any_data = false;
    for (uint32_t i = 0; i < events->counter_count; i++) {
        const struct vp_perf_counter *counter = &events->counters[i];
        if (counter->class == VP_COUNTS_CYCLES)
            counters->per_second[i] = (uint64_t)(events->cycles_per_nanosecond * VP_SECOND);
        describe(counters, i, 0);
        any_data |= vp_perf_events_have_data(events, i);
        if (counter->precision < events->asked_precision[i] && !*counter->fallback_reason)
            vp_emit_notef(counters->sink, counters->machine,
                          counter->precision ? "" : "its samples may land some instructions late",
                          "%s is sampled with precision %u of %u, the best that is on offer here",
                          counter->name, counter->precision, events->asked_precision[i]);
    }
    if (events->has_clock_for_guests)
        vp_emit_notef(counters->sink, counters->machine, "see them with report --event cpu-clock",
                      "%s cannot sample KVM's guests here, so cpu-clock is recorded too",
                      events->counters[0].name);
    if (events->options->data_addresses && !any_data)
        vp_emit_notef(counters->sink, counters->machine, "record page-faults, or a precise memory event",
                      "none of these events has data addresses");
}

uint32_t vp_counters_look(struct vp_counters *counters, uint64_t now)
{
    uint32_t dried = vp_watch_look(&counters->watch, counters->events, now) & ~counters->dried;
    counters->dried |= dried;
    return dried;
}

void vp_counters_replace(struct vp_counters *counters, uint32_t dried, uint64_t now)
{
    struct vp_perf_events *events = counters->events;
    for (uint32_t i = 0; i < events->counter_count; i++) {
        if (!(dried >> i & 1))
            continue;
        double seconds = vp_seconds(now - counters->started);
        VP_FREED char *name = vp_strdup(events->counters[i].name);
        VP_FREED char *reason =
            vp_format("the PMU stopped interrupting, and was given up after %.1f s", seconds);
        counters->since[i] = vp_perf_events_fall_back(events, i, reason);
        bool replaced = counters->since[i] != 0;
        vp_emit_notef(counters->sink, counters->machine, vp_platform().pmu_remedy,
                      "samples of %s have dried up on a busy CPU, so the last seconds before %.1f s are "
                      "missing; %s",
                      name, seconds,
                      replaced                  ? "cpu-clock takes their place"
                      : events->options->strict ? "with --strict, the recording ends"
                                                : "nothing can take their place");
        if (replaced)
            describe(counters, i, 0);
    }
}

static void explain_silence(const struct vp_counters *counters, const struct vp_perf_counter *counter,
                            struct vp_perf_reading total)
{
    const struct vp_perf_events *events = counters->events;
    bool starved = total.running == 0 && total.enabled > 0;
    bool was_due = counter->class <= VP_COUNTS_STEADILY && !counter->modifiers[0] &&
                   (counter->period ? total.count / SURELY_DUE > counter->period
                                    : events->options->scope != VP_PERF_SYSTEM &&
                                          total.running / SURELY_DUE > VP_SECOND / events->frequency);
    vp_emit_notef(counters->sink, counters->machine,
                  starved            ? "other events hold the PMU's counters: record fewer at once"
                  : was_due          ? "record -e cpu-clock"
                  : total.count == 0 ? "it did not occur: record for longer, or another event"
                                     : "record for longer, or with a -c below that count",
                  "%s gave no sample: it counted %" PRIu64 " in %.3f s%s", counter->name, total.count,
                  vp_seconds(total.running), was_due ? ", but the PMU never interrupted" : "");
}

void vp_counters_review(const struct vp_counters *counters)
{
    const struct vp_perf_events *events = counters->events;
    for (uint32_t i = 0; i < events->counter_count; i++) {
        const struct vp_perf_counter *counter = &events->counters[i];
        if (counter->class == VP_COUNTS_TIME || counter->class == VP_COUNTS_OFF_CPU)
            continue;
        struct vp_perf_reading total = vp_perf_events_read(events, UINT32_MAX, i);
        if (vp_perf_counter_is_hardware(counter) && total.running < total.enabled / 100 * 95)
            describe(counters, i,
                     (uint64_t)(VP_MILLION * (1 - (double)total.running / (double)total.enabled)));
        /* A guest's samples may all have passed us by. */
        if (counters->samples[i] == 0 && (!events->options->router || total.count == 0))
            explain_silence(counters, counter, total);
    }
}

void vp_counters_print(const struct vp_counters *counters, FILE *out)
{
    const struct vp_perf_events *events = counters->events;
    for (uint32_t i = 0; i < events->counter_count; i++) {
        const struct vp_perf_counter *counter = &events->counters[i];
        struct vp_perf_reading total = vp_perf_events_read(events, UINT32_MAX, i);
        VP_FREED char *name = vp_text_printable(counter->name);
        fprintf(out,
                "  event %s: type %u, config 0x%" PRIx64 ", precision %u, %s %" PRIu64 "; counted %" PRIu64
                " in %.3f of %.3f s; %" PRIu64 " samples\n",
                name, counter->variants[0].type, counter->variants[0].config[0], counter->precision,
                counter->period ? "period" : "frequency",
                counter->period ? counter->period : events->frequency, total.count, vp_seconds(total.running),
                vp_seconds(total.enabled), counters->samples[i]);
    }
}
