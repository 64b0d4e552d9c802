/* A machine is a resource, each of its events a profile, and each stack of a thread a sample, with the weight
 * and the time of every occurrence. Names follow OpenTelemetry's semantic conventions, or start with
 * "virtprof.". */
#include "view/export/otlp.h"

#include <sys/utsname.h>

#include "base/clock.h"
#include "base/text.h"
#include "query/container.h"
#include "view/export/otlp_dictionary.h"

enum { DATA_RESOURCES = 1, DATA_DICTIONARY };
enum { RESOURCES_RESOURCE = 1, RESOURCES_SCOPES };
enum { RESOURCE_ATTRIBUTES = 1 };
enum { PAIR_KEY = 1, PAIR_VALUE };
enum { SCOPES_SCOPE = 1, SCOPES_PROFILES };
enum { SCOPE_NAME = 1, SCOPE_VERSION };
enum {
    PROFILE_SAMPLE_TYPE = 1,
    PROFILE_SAMPLES,
    PROFILE_TIME,
    PROFILE_DURATION,
    PROFILE_PERIOD_TYPE,
    PROFILE_PERIOD
};
enum { TYPE_NAME = 1, TYPE_UNIT };
enum { SAMPLE_STACK = 1, SAMPLE_ATTRIBUTES, SAMPLE_VALUES = 4, SAMPLE_TIMES };

/* One sample of ours. The first five members order them; those up to the stack are its identity. */
struct occurrence {
    uint32_t machine, series, attributes, stack;
    size_t sample;
};

struct exporter {
    const struct vp_selection *selection;
    const struct vp_profile *profile;
    const vp_otlp_attributes *given;
    struct vp_otlp_dictionary dictionary;
    struct vp_intern attribute_lists; /* packed */
    VP_VEC(struct occurrence) occurrences;
    struct vp_buffer scopes, one, sample, values, times;
};

static void add_text(struct exporter *exporter, struct vp_buffer *list, const char *name, const char *text)
{
    if (*text)
        vp_buffer_uleb(list, vp_otlp_text_attribute(&exporter->dictionary, name, text));
}

static void add_id(struct exporter *exporter, struct vp_buffer *list, const char *name, uint32_t id)
{
    if (id != VP_NO_TASK)
        vp_buffer_uleb(list, vp_otlp_number_attribute(&exporter->dictionary, name, id));
}

static uint32_t attributes_of(struct exporter *exporter, const struct vp_context *context)
{
    const struct vp_task *task = &exporter->profile->tasks.at[context->task];
    VP_FREED char *container = vp_container_of(task->cgroup);
    VP_SCOPED(vp_buffer_free) struct vp_buffer list = {0};
    add_id(exporter, &list, "process.pid", task->pid);
    add_text(exporter, &list, "process.executable.name", task->process);
    add_id(exporter, &list, "thread.id", task->tid);
    add_text(exporter, &list, "thread.name", context->mode == VP_MODE_IDLE ? "[idle]" : task->thread);
    add_text(exporter, &list, vp_is_container_id(container) ? "container.id" : "container.name", container);
    add_text(exporter, &list, "process.linux.cgroup", task->cgroup);
    add_text(exporter, &list, "virtprof.truncated",
             vp_end_is_early(context->end) ? vp_stack_end_reason(context->end)->key : "");
    return vp_intern(&exporter->attribute_lists, vp_buffer_text(&list), list.count, NULL);
}

static int compare_identities(const struct occurrence *a, const struct occurrence *b)
{
    const int orders[] = {VP_COMPARE(a->machine, b->machine), VP_COMPARE(a->series, b->series),
                          VP_COMPARE(a->attributes, b->attributes), VP_COMPARE(a->stack, b->stack)};
    for (size_t i = 0; i < VP_COUNT(orders); i++)
        if (orders[i])
            return orders[i];
    return 0;
}

static int compare_occurrences(const void *left, const void *right)
{
    const struct occurrence *a = left, *b = right;
    int order = compare_identities(a, b);
    return order ? order : VP_COMPARE(a->sample, b->sample);
}

static void list_occurrences(struct exporter *exporter)
{
    const struct vp_profile *profile = exporter->profile;
    VP_FREED uint32_t *lists = vp_alloc(profile->contexts.count, sizeof *lists); /* plus one */
    VP_EACH (sample, &profile->samples) {
        if (!vp_selected(exporter->selection, sample))
            continue;
        const struct vp_context *context = &profile->contexts.at[sample->context];
        if (!lists[sample->context])
            lists[sample->context] = attributes_of(exporter, context) + 1;
        vp_vec_push(&exporter->occurrences,
                    (struct occurrence){context->machine, context->series, lists[sample->context] - 1,
                                        vp_otlp_stack(&exporter->dictionary, sample->stack),
                                        (size_t)(sample - profile->samples.at)});
    }
    vp_vec_sort(&exporter->occurrences, compare_occurrences);
}

/* What the values of a series are. */
struct measure {
    const char *name, *unit;
    double scale; /* of a weight; 0 if each sample counts as one */
    uint64_t period;
};

/* Cycles that were sampled at a rate become time, so that machines add up. */
static struct measure measure_of(const struct exporter *exporter, const struct vp_series *series)
{
    const struct vp_counter *counter = &exporter->profile->counters.at[series->event];
    if (series->mean_weight == 0)
        return (struct measure){"samples", "count", 0, 0};
    if (series->is_off_cpu)
        return (struct measure){"off_cpu", "nanoseconds", 1, 0};
    if (!series->is_clock && !(series->nanoseconds > 0 && counter->frequency))
        return (struct measure){counter->name, "count", 1, counter->period};
    const struct vp_machine *machine = &exporter->profile->machines.at[series->machine];
    uint64_t frequency = vp_has_own_timer(machine, counter) ? machine->frequency : counter->frequency;
    return (struct measure){"cpu", "nanoseconds", series->nanoseconds,
                            frequency ? VP_SECOND / frequency
                                      : vp_round(1e9 * vp_seconds_per_sample(series))};
}

static void put_type(struct exporter *exporter, unsigned field, struct measure measure)
{
    vp_proto_put_number(&exporter->sample, TYPE_NAME, vp_otlp_string(&exporter->dictionary, measure.name));
    vp_proto_put_number(&exporter->sample, TYPE_UNIT, vp_otlp_string(&exporter->dictionary, measure.unit));
    vp_proto_put_part(&exporter->one, field, &exporter->sample);
}

/* These three give the occurrence after the last that they have put. A profile without a date has sums alone.
 */
static const struct occurrence *put_sample(struct exporter *exporter, const struct occurrence *first,
                                           struct measure measure)
{
    const struct vp_profile *profile = exporter->profile;
    const struct occurrence *at = first, *end = exporter->occurrences.at + exporter->occurrences.count;
    uint64_t sum = 0;
    for (; at < end && compare_identities(at, first) == 0; at++) {
        const struct vp_profile_sample *sample = &profile->samples.at[at->sample];
        uint64_t value = vp_round((double)vp_sample_count(profile, sample) *
                                  (measure.scale > 0 ? (double)sample->weight * measure.scale : 1));
        vp_add_capped(&sum, value);
        if (!profile->start_realtime)
            continue;
        vp_buffer_uleb(&exporter->values, value);
        vp_buffer_le(&exporter->times,
                     profile->start_realtime + VP_MIN(VP_MAX(sample->time, profile->start), profile->end) -
                         profile->start,
                     8);
    }
    if (!profile->start_realtime)
        vp_buffer_uleb(&exporter->values, sum);
    const struct vp_intern_key *attributes = &exporter->attribute_lists.keys.at[first->attributes];
    vp_proto_put_number(&exporter->sample, SAMPLE_STACK, first->stack);
    vp_proto_put_bytes(&exporter->sample, SAMPLE_ATTRIBUTES, attributes->bytes, attributes->length);
    vp_proto_put_part(&exporter->sample, SAMPLE_VALUES, &exporter->values);
    vp_proto_put_part(&exporter->sample, SAMPLE_TIMES, &exporter->times);
    vp_proto_put_part(&exporter->one, PROFILE_SAMPLES, &exporter->sample);
    return at;
}

static const struct occurrence *put_profile(struct exporter *exporter, const struct occurrence *first)
{
    const struct vp_profile *profile = exporter->profile;
    const struct occurrence *at = first, *end = exporter->occurrences.at + exporter->occurrences.count;
    struct measure measure = measure_of(exporter, &profile->series.at[first->series]);
    put_type(exporter, PROFILE_SAMPLE_TYPE, measure);
    while (at < end && at->series == first->series)
        at = put_sample(exporter, at, measure);
    vp_buffer_uleb(&exporter->one, PROFILE_TIME << 3 | VP_WIRE_FIXED64);
    vp_buffer_le(&exporter->one, profile->start_realtime, 8);
    /* The end is no part of the span, and a sample may lie on ours. */
    vp_proto_put_number(&exporter->one, PROFILE_DURATION, profile->end - profile->start + 1);
    if (measure.period) {
        put_type(exporter, PROFILE_PERIOD_TYPE, measure);
        vp_proto_put_number(&exporter->one, PROFILE_PERIOD, measure.period);
    }
    vp_proto_put_part(&exporter->scopes, SCOPES_PROFILES, &exporter->one);
    return at;
}

static void set_attribute(vp_otlp_attributes *all, const char *name, const char *value)
{
    vp_vec_filter(other, all, strcmp(other->name, name) != 0);
    if (*value)
        vp_vec_push(all, (struct vp_otlp_attribute){name, value});
}

/* A profile knows its host's name only if it was merged; else that is this machine's. */
static void put_resource(struct exporter *exporter, const struct vp_machine *machine, struct vp_buffer *out)
{
    struct utsname system = {0};
    uname(&system);
    bool is_guest = vp_machine_is_guest(machine);
    const char *hosts_name = is_guest ? "virtprof.host.name" : VP_OTLP_HOST_NAME;
    VP_FREED vp_otlp_attributes all = {0};
    set_attribute(&all, hosts_name, vp_label(exporter->selection->labels, "%s", system.nodename));
    if (is_guest || strcmp(machine->name, "host") != 0)
        set_attribute(&all, VP_OTLP_HOST_NAME, machine->name);
    set_attribute(&all, VP_OTLP_SERVICE_NAME, "virtprof");
    set_attribute(&all, "os.type", *machine->release ? "linux" : "");
    set_attribute(&all, "os.version", machine->release);
    set_attribute(&all, "virtprof.machine.kind", machine->kind);
    VP_EACH (given, exporter->given)
        set_attribute(&all, strcmp(given->name, VP_OTLP_HOST_NAME) == 0 ? hosts_name : given->name,
                      given->value);
    VP_EACH (attribute, &all) {
        vp_proto_put_string(&exporter->values, VP_OTLP_VALUE_TEXT, attribute->value);
        vp_proto_put_string(&exporter->sample, PAIR_KEY, attribute->name);
        vp_proto_put_part(&exporter->sample, PAIR_VALUE, &exporter->values);
        vp_proto_put_part(&exporter->one, RESOURCE_ATTRIBUTES, &exporter->sample);
    }
    vp_proto_put_part(out, RESOURCES_RESOURCE, &exporter->one);
}

static const struct occurrence *put_machine(struct exporter *exporter, const struct occurrence *first,
                                            struct vp_buffer *out)
{
    const struct occurrence *at = first, *end = exporter->occurrences.at + exporter->occurrences.count;
    VP_SCOPED(vp_buffer_free) struct vp_buffer machine = {0};
    put_resource(exporter, &exporter->profile->machines.at[first->machine], &machine);
    vp_proto_put_string(&exporter->one, SCOPE_NAME, "virtprof");
    vp_proto_put_string(&exporter->one, SCOPE_VERSION, VP_VERSION);
    vp_proto_put_part(&exporter->scopes, SCOPES_SCOPE, &exporter->one);
    while (at < end && at->machine == first->machine)
        at = put_profile(exporter, at);
    vp_proto_put_part(&machine, RESOURCES_SCOPES, &exporter->scopes);
    vp_proto_put_part(out, DATA_RESOURCES, &machine);
    return at;
}

void vp_export_otlp_request(struct vp_buffer *out, const struct vp_selection *selection,
                            const vp_otlp_attributes *given)
{
    struct exporter exporter = {selection, selection->profile, .given = given};
    vp_otlp_dictionary_start(&exporter.dictionary, selection);
    list_occurrences(&exporter);
    out->count = 0;
    for (const struct occurrence *at = exporter.occurrences.at;
         at && at < exporter.occurrences.at + exporter.occurrences.count;)
        at = put_machine(&exporter, at, out);
    vp_otlp_dictionary_finish(&exporter.dictionary, &exporter.one);
    vp_proto_put_part(out, DATA_DICTIONARY, &exporter.one);
    vp_intern_free(&exporter.attribute_lists);
    vp_vec_free(&exporter.occurrences);
    struct vp_buffer *buffers[] = {&exporter.scopes, &exporter.one, &exporter.sample, &exporter.values,
                                   &exporter.times};
    for (size_t i = 0; i < VP_COUNT(buffers); i++)
        vp_buffer_free(buffers[i]);
}

void vp_export_otlp(FILE *out, const struct vp_selection *selection)
{
    VP_SCOPED(vp_buffer_free) struct vp_buffer data = {0};
    vp_export_otlp_request(&data, selection, &(vp_otlp_attributes){0});
    fwrite(data.at, 1, data.count, out);
}
