#include "daemon/parts.h"

#include "base/text.h"
#include "query/container.h"
#include "view/export/export.h"
#include "view/export/otlp.h"
#include "view/gzip.h"

/* Pyroscope's defaults. It would cut the leaf's end off a deeper stack. */
enum { MAX_SAMPLES = 16000, MAX_DEPTH = 1000, MAX_LABEL = 256 };
/* Each process in each container is a series, of which a tenant may have 5,000. */
enum { MAX_SERIES = 1000 };
enum { SHORT_ID_LENGTH = 12 };

/* Cut between two characters. */
static const char *label_value(struct vp_profile *profile, const char *text)
{
    size_t length = strnlen(text, MAX_LABEL);
    while (length > 0 && (text[length] & 0xc0) == 0x80)
        length--;
    return vp_intern_at(&profile->strings, vp_intern(&profile->strings, text, length, NULL));
}

struct series {
    uint64_t rank; /* orders them: most samples first, then as they were met */
    const char *process, *container;
    uint32_t machine;
};

static struct series series_of(struct vp_profile *profile, const struct vp_context *context)
{
    const struct vp_task *task = &profile->tasks.at[context->task];
    VP_FREED char *container = vp_container_of(task->cgroup);
    if (vp_is_container_id(container))
        container[SHORT_ID_LENGTH] = 0;
    /* The kernel's workers come and go, each under a new name. */
    const char *process = vp_starts_with(task->process, "kworker/") ? "kworker" : task->process;
    return (struct series){0, label_value(profile, process), label_value(profile, container),
                           context->machine};
}

/* Makes one task of each series, and sets each context's. */
static void reduce_tasks(struct vp_profile *profile)
{
    VP_SCOPED(vp_intern_free) struct vp_intern known = {0};
    VP_FREED VP_VEC(struct series) all = {0};
    VP_EACH (context, &profile->contexts) {
        struct series own = series_of(profile, context);
        bool added;
        uintptr_t key[] = {(uintptr_t)own.process, (uintptr_t)own.container, own.machine};
        context->task = vp_intern(&known, key, sizeof key, &added);
        own.rank = (uint64_t)UINT32_MAX << 32 | context->task;
        if (added)
            vp_vec_push(&all, own);
    }
    for (size_t i = 0; all.at && i < profile->samples.count; i++)
        all.at[profile->contexts.at[profile->samples.at[i].context].task].rank -= UINT64_C(1) << 32;
    vp_vec_sort(&all, vp_compare_leading_key);
    VP_FREED uint32_t *places = vp_alloc(all.count, sizeof *places);
    profile->tasks.count = 0;
    for (uint32_t i = 0; i < all.count; i++) {
        places[(uint32_t)all.at[i].rank] = VP_MIN(i, (uint32_t)MAX_SERIES);
        if (i <= MAX_SERIES)
            vp_vec_push(&profile->tasks, (struct vp_task){VP_NO_TASK, VP_NO_TASK,
                                                          i < MAX_SERIES ? all.at[i].process : "[other]", "",
                                                          i < MAX_SERIES ? all.at[i].container : ""});
    }
    VP_EACH (context, &profile->contexts)
        context->task = places[context->task];
}

static void reduce_contexts(struct vp_profile *profile)
{
    VP_SCOPED(vp_intern_free) struct vp_intern known = {0};
    VP_FREED uint32_t *places = vp_alloc(profile->contexts.count, sizeof *places);
    for (size_t i = 0; i < profile->contexts.count; i++) {
        const struct vp_context *old = &profile->contexts.at[i];
        struct vp_context own = {.machine = old->machine,
                                 .event = old->event,
                                 .task = old->task,
                                 .series = old->series,
                                 .count = old->count,
                                 .mode = old->mode == VP_MODE_UNSAMPLED ? VP_MODE_UNSAMPLED : VP_MODE_USER};
        places[i] = vp_intern(&known, &own, sizeof own, NULL);
        profile->contexts.at[places[i]] = own;
    }
    profile->contexts.count = known.keys.count;
    VP_EACH (sample, &profile->samples)
        sample->context = places[sample->context];
}

/* Samples of one event and machine may share a part. */
static int compare_groups(const struct vp_context *a, const struct vp_context *b)
{
    return a->event != b->event ? VP_COMPARE(a->event, b->event) : VP_COMPARE(a->machine, b->machine);
}

static int compare_samples(const void *left, const void *right, void *contexts)
{
    const struct vp_profile_sample *a = left, *b = right;
    const struct vp_context *of_a = (struct vp_context *)contexts + a->context,
                            *of_b = (struct vp_context *)contexts + b->context;
    const int orders[] = {compare_groups(of_a, of_b),       VP_COMPARE(of_a->task, of_b->task),
                          VP_COMPARE(a->stack, b->stack),   VP_COMPARE(a->context, b->context),
                          VP_COMPARE(a->weight, b->weight), VP_COMPARE(a->time, b->time)};
    for (size_t i = 0; i < VP_COUNT(orders); i++)
        if (orders[i])
            return orders[i];
    return 0;
}

/* A server's flame graphs are of CPU time, and of the time that a guest wanted a CPU. */
static bool is_pushed(const struct vp_context *context)
{
    return context->mode != VP_MODE_IDLE && context->mode != VP_MODE_IOWAIT &&
           context->mode != VP_MODE_HOST_BLOCKED && context->wait.kind != VP_WAIT_IDLE;
}

void vp_parts_prepare(struct vp_profile *profile, enum vp_server_kind kind)
{
    vp_vec_filter(sample, &profile->samples, is_pushed(&profile->contexts.at[sample->context]));
    if (profile->samples.count == 0)
        return;
    if (kind != VP_OTLP) {
        reduce_tasks(profile);
        reduce_contexts(profile);
    }
    qsort_r(profile->samples.at, profile->samples.count, sizeof *profile->samples.at, compare_samples,
            profile->contexts.at);
}

static const struct vp_context *context_at(const struct vp_profile *profile, size_t position)
{
    return &profile->contexts.at[profile->samples.at[position].context];
}

static size_t end_within_sample_limit(const struct vp_profile *profile, size_t first, size_t group_end)
{
    size_t end = first + 1;
    for (size_t distinct = 1; end < group_end; end++) {
        distinct += profile->samples.at[end].stack != profile->samples.at[end - 1].stack ||
                    context_at(profile, end)->task != context_at(profile, end - 1)->task;
        if (distinct > MAX_SAMPLES)
            break;
    }
    return end;
}

static void encode(const struct vp_part_orders *orders, const struct vp_selection *selection,
                   struct vp_buffer *out)
{
    if (orders->kind != VP_OTLP) {
        vp_export_pprof_series(out, selection, MAX_DEPTH);
        return;
    }
    VP_FREED vp_otlp_attributes attributes = {0};
    VP_EACH (label, orders->labels) {
        const char *name = strcmp(label->name, "host") == 0             ? VP_OTLP_HOST_NAME
                           : strcmp(label->name, VP_SERVICE_LABEL) == 0 ? VP_OTLP_SERVICE_NAME
                                                                        : label->name;
        vp_vec_push(&attributes, (struct vp_otlp_attribute){name, label->value});
    }
    vp_export_otlp_request(out, selection, &attributes);
}

size_t vp_parts_make(struct vp_profile *profile, struct vp_labels *labels, size_t first,
                     const struct vp_part_orders *orders, struct vp_push_part *part)
{
    const struct vp_context *context = context_at(profile, first);
    size_t group_start = first, group_end = first + 1;
    while (group_start > 0 && compare_groups(context_at(profile, group_start - 1), context) == 0)
        group_start--;
    while (group_end < profile->samples.count && compare_groups(context_at(profile, group_end), context) == 0)
        group_end++;
    const struct vp_machine *machine = &profile->machines.at[context->machine];
    const char *name = label_value(profile, machine->name);
    /* A server may take two profiles of one series and one time for copies, so the parts are spread out. */
    uint64_t duration = profile->end - profile->start;
    uint64_t delay = VP_MAX(duration, VP_SECOND) / (group_end - group_start) * (first - group_start);
    *part = (struct vp_push_part){
        .host = vp_machine_is_guest(machine) || strcmp(name, "host") == 0 ? NULL : name,
        .guest = vp_machine_is_guest(machine) ? name : NULL,
        .event = context->event ? label_value(profile, profile->counters.at[context->event].name) : NULL,
        .realtime = profile->start_realtime + delay,
        .duration = duration,
    };

    struct vp_profile view = *profile;
    view.start_realtime = orders->kind == VP_OTLP ? profile->start_realtime : part->realtime;
    view.samples.at += first;
    view.samples.count = end_within_sample_limit(profile, first, group_end) - first;
    VP_FREED bool *all =
        memset(vp_alloc(profile->contexts.count, sizeof *all), true, profile->contexts.count);
    struct vp_selection selection = {.profile = &view, .labels = labels, .contexts = all, .to = UINT64_MAX};
    for (;;) {
        encode(orders, &selection, &part->body);
        if (part->body.count <= orders->max_bytes || view.samples.count == 1)
            break;
        double fitting = 0.9 * (double)orders->max_bytes / (double)part->body.count;
        view.samples.count = VP_MAX((size_t)(fitting * (double)view.samples.count), 1u);
    }
    part->plain_size = part->body.count;
    vp_gzip(&part->body);
    return first + view.samples.count;
}
