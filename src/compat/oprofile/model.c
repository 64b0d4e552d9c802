#include "compat/oprofile/model.h"

#include <fnmatch.h>

#include "base/text.h"
#include "compat/oprofile/naming.h"
#include "query/tally.h"
#include "source/oprofile/oprofile.h"
#include "stream/standstill.h"

enum { MAX_CLASSES = 4096, NO_CLASS = -1 };

struct symbol_key {
    const char *application, *image, *name;
    uint64_t start;
};

struct builder {
    struct op_model *model;
    const struct op_options *options;
    const struct op_spec *spec;
    struct op_naming naming;
    op_words image_filter;
    struct vp_intern symbol_keys;
    op_symbols all; /* by key; NULL where it is not selected */
    struct vp_map addresses, arcs, memo;
    int32_t *class_of; /* by context */
    struct vp_tally
        tally; /* its groups are contexts, its items are frames, and its worths are whole numbers */
};

static bool is_arc(const struct vp_profile *profile, const struct vp_context *context)
{
    return vp_ends_with(profile->counters.at[context->event].name, VP_OP_ARCS);
}

/* By the name that the user gave it, where the recorder had another. */
static struct op_class event_of(struct op_samples *samples, const struct vp_counter *counter, bool imported)
{
    if (strcmp(counter->name, "cpu-clock") == 0 || vp_starts_with(counter->name, "cpu-clock:"))
        return (struct op_class){.event = vp_label(&samples->labels, OP_TIMER)};
    const char *name = counter->requested + (vp_starts_with(counter->requested, "xen:") ? 4 : 0),
               *fields = strchrnul(name, ':');
    const char *mask = *fields ? strchr(fields + 1, ':') : NULL;
    struct op_class event = {vp_label(&samples->labels, "%.*s", (int)(fields - name), name), counter->period,
                             mask ? (uint32_t)strtoul(mask + 1, NULL, 0) : 0, .total = 0};
    size_t count = samples->settings.event_count;
    for (size_t i = 0; !imported && i < VP_MAX(count, 1u); i++) {
        struct op_event given;
        if (op_event_parse(count ? samples->settings.events[i] : op_default_event(), true, &given,
                           &(struct vp_err){0}) &&
            given.count == counter->period &&
            vp_starts_with(op_event_for_recorder(&given), mask ? name : op_keep("%s:", event.event))) {
            event.event = vp_label(&samples->labels, "%s", given.name);
            event.mask = (uint32_t)strtoul(given.mask, NULL, 0);
        }
    }
    return event;
}

static bool admits_event(const op_words *patterns, const char *name)
{
    VP_EACH (pattern, patterns)
        if (strcasecmp(*pattern, name) == 0 || fnmatch(*pattern, name, FNM_CASEFOLD) == 0)
            return true;
    return patterns->count == 0;
}

static bool admits_number(const op_words *values, uint64_t number)
{
    VP_EACH (value, values)
        if (strcmp(*value, "all") == 0 || strtoull(*value, NULL, 0) == number)
            return true;
    return values->count == 0;
}

/* False if the specification leaves the context out. */
static bool find_class(struct builder *builder, const struct vp_context *context,
                       const struct op_class *event, struct op_class *out)
{
    struct op_samples *samples = &builder->model->samples;
    const struct vp_task *task = &samples->profile.tasks.at[context->task];
    const op_words *tags = builder->spec->values;
    *out = *event;
    if ((vp_mode_stands_still(context->mode) &&
         vp_machine_is_guest(&samples->profile.machines.at[context->machine])) ||
        !admits_event(&tags[OP_TAG_EVENT], out->event) || !admits_number(&tags[OP_TAG_COUNT], out->count) ||
        !admits_number(&tags[OP_TAG_MASK], out->mask) || !admits_number(&tags[OP_TAG_CPU], context->cpu) ||
        !admits_number(&tags[OP_TAG_TGID], task->pid) || !admits_number(&tags[OP_TAG_TID], task->tid))
        return false;
    unsigned separate =
                 op_is_imported(&samples->profile, context->machine) ? ~0u : samples->settings.separate,
             merge = builder->options->merge;
    out->mask = merge & OP_MERGE_MASK ? OP_ALL : out->mask;
    out->cpu = (separate & OP_SEPARATE_CPU) && !(merge & OP_MERGE_CPU) ? context->cpu : OP_ALL;
    out->tgid = (separate & OP_SEPARATE_THREAD) && !(merge & OP_MERGE_TGID) ? task->pid : OP_ALL;
    out->tid = (separate & OP_SEPARATE_THREAD) && !(merge & OP_MERGE_TID) ? task->tid : OP_ALL;
    return true;
}

static bool admits_images(const struct builder *builder, const char *application, const char *image)
{
    const op_words *tags = builder->spec->values, *binaries = &tags[OP_TAG_BINARY],
                   *filter = &builder->image_filter;
    return !(builder->options->exclude_dependent && application != image) &&
           (!binaries->count || op_matches(binaries, application) || op_matches(binaries, image)) &&
           (!filter->count || op_matches(filter, application) || op_matches(filter, image)) &&
           (!tags[OP_TAG_IMAGE].count || op_matches(&tags[OP_TAG_IMAGE], application)) &&
           (!tags[OP_TAG_LIB_IMAGE].count || op_matches(&tags[OP_TAG_LIB_IMAGE], image)) &&
           !op_matches(&tags[OP_TAG_IMAGE_EXCLUDE], application) &&
           !op_matches(&tags[OP_TAG_IMAGE_EXCLUDE], image);
}

static bool lists(const op_words *patterns, const char *name)
{
    VP_EACH (pattern, patterns)
        if (strcmp(*pattern, name) == 0 || fnmatch(*pattern, name, 0) == 0)
            return true;
    return false;
}

static struct symbol_key key_of(struct builder *builder, const struct vp_context *context, uint32_t index)
{
    struct op_samples *samples = &builder->model->samples;
    const struct vp_frame *frame = &samples->profile.frames.at[index];
    const char *image = op_image_name(&builder->naming, context, index),
               *own = builder->naming.applications[context->task];
    /* Generated code always goes with its application, as it did. */
    bool separate =
        op_is_imported(&samples->profile, context->machine) || !builder->naming.images[index] ||
        (samples->settings.separate & (frame->mode == VP_MODE_USER ? OP_SEPARATE_LIB : OP_SEPARATE_KERNEL));
    bool in_guest = vp_machine_is_guest(&samples->profile.machines.at[frame->machine]);
    struct symbol_key key;
    memset(&key, 0, sizeof key);
    key.application = separate && own && !in_guest ? own : image;
    key.image = image;
    key.name = !frame->symbol              ? (in_guest ? vp_label(&samples->labels, "(no symbols)") : image)
               : builder->options->mangled ? vp_label(&samples->labels, "%s", frame->symbol)
                                           : vp_frame_label(&samples->labels, index, VP_KEY_SYMBOL);
    /* Two functions of a file may share a name. The kernel's move from one boot to the next. */
    key.start = frame->symbol && !in_guest && frame->image && frame->image->kind == VP_IMAGE_FILE
                    ? frame->address - frame->symbol_offset
                    : 0;
    return key;
}

/* NULL if it is not selected. */
static struct op_symbol *symbol_of(struct builder *builder, const struct vp_context *context, uint32_t frame)
{
    uint64_t memo_key = (uint64_t)context->task << 32 | frame, number = vp_map_get(&builder->memo, memo_key);
    if (number)
        return builder->all.at[number - 1];
    struct symbol_key key = key_of(builder, context, frame);
    const struct op_options *options = builder->options;
    bool admitted = admits_images(builder, key.application, key.image) &&
                    !lists(&options->exclude_symbols, key.name) &&
                    (!options->include_symbols.count || lists(&options->include_symbols, key.name)),
         added;
    if (!admitted)
        memset(&key, 0, sizeof key);
    else if (options->merge & OP_MERGE_LIB)
        key.application = key.image;
    number = vp_intern(&builder->symbol_keys, &key, sizeof key, &added) + 1;
    if (added) {
        struct op_symbol symbol = {key.application, key.image, key.name, frame, .counts = NULL};
        vp_vec_push(&builder->all,
                    admitted ? vp_arena_copy(&builder->model->arena, &symbol, sizeof symbol) : NULL);
    }
    vp_map_put(&builder->memo, memo_key, number);
    return builder->all.at[number - 1];
}

static uint64_t *new_counts(struct op_model *model)
{
    static const uint64_t zeros[MAX_CLASSES];
    return vp_arena_copy(&model->arena, zeros, model->classes.count * sizeof *zeros);
}

static void enlist(struct op_model *model, struct op_symbol *symbol)
{
    if (symbol->counts)
        return;
    symbol->counts = new_counts(model);
    symbol->number = (uint32_t)model->symbols.count;
    vp_vec_push(&model->symbols, symbol);
}

static void add_samples(struct builder *builder, struct op_symbol *symbol, uint32_t frame, size_t class,
                        uint64_t count)
{
    struct op_model *model = builder->model;
    enlist(model, symbol);
    uint64_t address = model->samples.profile.frames.at[frame].address,
             key = vp_hash_mix(vp_hash_mix(vp_hash_seed, symbol->number), address);
    if (!vp_map_get(&builder->addresses, key)) {
        vp_vec_push(&symbol->addresses, (struct op_address){address, frame, new_counts(model)});
        vp_map_put_pointer(&builder->addresses, key,
                           symbol->addresses.at[symbol->addresses.count - 1].counts);
    }
    ((uint64_t *)vp_map_get_pointer(&builder->addresses, key))[class] += count;
    symbol->counts[class] += count;
    model->classes.at[class].total += count;
}

/* An arc counts once in a sample, however often recursion repeats it. */
static void add_arcs(struct builder *builder, const struct vp_tally_entry *entry, size_t class)
{
    struct op_model *model = builder->model;
    const struct vp_profile *profile = &model->samples.profile;
    const struct vp_context *context = &profile->contexts.at[entry->group];
    uint64_t depth = op_setting_number(&model->samples.settings, OP_CALLGRAPH);
    VP_SCOPED(vp_map_free) struct vp_map counted = {0};
    for (uint32_t stack = entry->path, parent, taken = 0;
         (parent = builder->tally.paths.at[stack].parent) && (!depth || taken++ < depth); stack = parent) {
        uint32_t from = builder->tally.paths.at[parent].item, to = builder->tally.paths.at[stack].item;
        struct op_symbol *caller = symbol_of(builder, context, from),
                         *callee = symbol_of(builder, context, to);
        if (!caller || !callee)
            continue;
        enlist(model, caller);
        enlist(model, callee);
        uint64_t key = (uint64_t)caller->number << 32 | callee->number,
                 *counts = vp_map_get_pointer(&builder->arcs, key);
        if (!counts) {
            vp_map_put_pointer(&builder->arcs, key, counts = new_counts(model));
            vp_vec_push(&caller->callees, (struct op_arc){callee, from, to, counts});
            vp_vec_push(&callee->callers, (struct op_arc){caller, from, to, counts});
        }
        counts[class] += vp_map_get(&counted, key) ? 0 : (uint64_t)entry->worth;
        vp_map_put(&counted, key, 1);
    }
}

static int compare_entries(const void *left, const void *right, void *context)
{
    const struct builder *builder = context;
    const struct vp_profile *profile = &builder->model->samples.profile;
    const struct vp_tally_entry *a = left, *b = right;
    const struct vp_node *paths = builder->tally.paths.at;
    const int orders[] = {
        VP_COMPARE(profile->contexts.at[a->group].series, profile->contexts.at[b->group].series),
        VP_COMPARE(profile->frames.at[paths[a->path].item].address,
                   profile->frames.at[paths[b->path].item].address),
        VP_COMPARE(a->group, b->group)};
    for (size_t i = 0; i < VP_COUNT(orders); i++)
        if (orders[i])
            return orders[i];
    return VP_COMPARE(a->path, b->path);
}

/* OProfile's reports have whole numbers that add up. Rounding in the order of the addresses makes the errors
 * within a function cancel out. */
static void tally_samples(struct builder *builder)
{
    struct vp_tally *tally = &builder->tally;
    VP_SCOPED(vp_selection_free)
    struct vp_selection all =
        vp_select(&builder->model->samples.labels, &(struct vp_filter){.all_events = true});
    *tally = vp_tally(&all, NULL, NULL);
    if (tally->entries.count > 1)
        qsort_r(tally->entries.at, tally->entries.count, sizeof *tally->entries.at, compare_entries, builder);
    double carry = 0;
    VP_EACH (entry, &tally->entries)
        entry->worth = (double)vp_round_carrying(entry->worth, &carry, 0.5);
}

static int compare_classes(const void *left, const void *right)
{
    const struct op_class *a = left, *b = right;
    int order[] = {VP_COMPARE(a->total, b->total), strcmp(a->event, b->event),
                   VP_COMPARE(a->count, b->count), VP_COMPARE(a->mask, b->mask),
                   VP_COMPARE(a->cpu, b->cpu),     VP_COMPARE(a->tgid, b->tgid),
                   VP_COMPARE(a->tid, b->tid),     1};
    size_t first = 0;
    while (!order[first])
        first++;
    return first == VP_COUNT(order) - 1 ? 0 : order[first];
}

/* Only what has a selected sample is a class. Until they are counted, `total` puts the timer last. */
static bool find_classes(struct builder *builder, struct vp_err *err)
{
    struct op_model *model = builder->model;
    const struct vp_profile *profile = &model->samples.profile;
    VP_FREED struct op_class *events = vp_alloc(profile->counters.count, sizeof *events),
                             *own = vp_alloc(profile->contexts.count, sizeof *own);
    for (size_t i = 0; i < profile->contexts.count; i++) {
        const struct vp_context *context = &profile->contexts.at[i];
        struct op_class *event = &events[context->event];
        if (!event->event)
            *event = event_of(&model->samples, &profile->counters.at[context->event],
                              op_is_imported(profile, context->machine));
        event->total = strcmp(event->event, OP_TIMER) == 0;
        model->contexts[i] = find_class(builder, context, event, &own[i]);
    }
    VP_EACH (entry, &builder->tally.entries) {
        const struct vp_context *context = &profile->contexts.at[entry->group];
        if (!model->contexts[entry->group] || is_arc(profile, context) ||
            !symbol_of(builder, context, builder->tally.paths.at[entry->path].item) ||
            (model->classes.count && bsearch(&own[entry->group], model->classes.at, model->classes.count,
                                             sizeof *own, compare_classes)))
            continue;
        if (model->classes.count == MAX_CLASSES)
            return vp_fail(err, VP_E_UNSUPPORTED, "add --merge=tgid or --merge=all",
                           "there are over %d pairs of columns", MAX_CLASSES);
        vp_vec_push(&model->classes, own[entry->group]);
        vp_vec_sort(&model->classes, compare_classes);
    }
    if (model->classes.count == 0)
        return vp_fail(err, VP_E_USAGE, NULL, "no sample files found: profile specification too strict ?");
    for (size_t i = 0; i < profile->contexts.count; i++) {
        const struct op_class *class =
            model->contexts[i]
                ? bsearch(&own[i], model->classes.at, model->classes.count, sizeof *own, compare_classes)
                : NULL;
        builder->class_of[i] = class ? (int32_t)(class - model->classes.at) : NO_CLASS;
    }
    VP_EACH (class, &model->classes)
        class->total = 0;
    return true;
}

static bool find_axis(struct op_model *model, bool may_have_several, struct vp_err *err)
{
    static const char *const names[] = {"event", "cpu", "tgid", "tid"};
    bool varies[VP_COUNT(names)] = {0};
    const struct op_class *first = model->classes.at;
    VP_EACH (class, &model->classes) {
        varies[OP_BY_EVENT] |=
            class->event != first->event || class->count != first->count || class->mask != first->mask;
        varies[OP_BY_CPU] |= class->cpu != first->cpu;
        varies[OP_BY_TGID] |= class->tgid != first->tgid;
        varies[OP_BY_TID] |= class->tid != first->tid;
    }
    varies[OP_BY_TGID] &= !varies[OP_BY_TID]; /* a thread's id tells its process */
    for (enum op_axis axis = OP_BY_EVENT, found = 0; axis <= OP_BY_TID; axis++) {
        if (varies[axis] && found++ && !may_have_several)
            return vp_fail(err, VP_E_USAGE,
                           op_keep("add --merge=%s, or select one with %s:",
                                   axis == OP_BY_CPU ? "cpu" : "tgid", names[axis]),
                           "Already displaying results for parameter %s, which conflicts with parameter %s",
                           names[model->axis], names[axis]);
        model->axis = varies[axis] ? axis : model->axis;
    }
    return true;
}

static void count_all(struct builder *builder, bool arcs)
{
    const struct vp_profile *profile = &builder->model->samples.profile;
    VP_EACH (entry, &builder->tally.entries) {
        const struct vp_context *context = &profile->contexts.at[entry->group];
        int32_t class = builder->class_of[entry->group];
        uint32_t leaf = builder->tally.paths.at[entry->path].item;
        struct op_symbol *symbol =
            class == NO_CLASS || is_arc(profile, context) ? NULL : symbol_of(builder, context, leaf);
        if (symbol)
            add_samples(builder, symbol, leaf, (size_t) class, (uint64_t)entry->worth);
        if (arcs && class != NO_CLASS)
            add_arcs(builder, entry, (size_t) class);
    }
    VP_EACH (symbol, &builder->model->symbols)
        vp_vec_sort(&(*symbol)->addresses, vp_compare_leading_key);
}

bool op_model_build(struct op_model *model, const struct op_options *options, const struct op_spec *spec,
                    struct op_wishes wishes, struct vp_err *err)
{
    if (!op_samples_load(&model->samples, options, spec, err))
        return false;
    const struct vp_profile *profile = &model->samples.profile;
    struct builder builder = {model, options, spec, .naming = {.samples = &model->samples}};
    const char *filter = op_setting(&model->samples.settings, OP_IMAGE_FILTER);
    op_split(&builder.image_filter, filter ? filter : "");
    op_naming_prepare(&builder.naming);
    builder.class_of = vp_alloc(profile->contexts.count, sizeof *builder.class_of);
    model->contexts = vp_alloc(profile->contexts.count, sizeof *model->contexts);
    tally_samples(&builder);
    bool built = find_classes(&builder, err) && find_axis(model, wishes.several_axes, err);
    if (built)
        count_all(&builder, wishes.arcs);
    vp_tally_free(&builder.tally);
    op_naming_free(&builder.naming);
    vp_vec_free(&builder.image_filter);
    vp_intern_free(&builder.symbol_keys);
    vp_vec_free(&builder.all);
    vp_map_free(&builder.addresses);
    vp_map_free(&builder.arcs);
    vp_map_free(&builder.memo);
    free(builder.class_of);
    return built;
}

uint64_t op_sum(const struct op_model *model, const uint64_t *counts)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < model->classes.count; i++)
        sum += counts[i];
    return sum;
}

bool op_reaches(const struct op_model *model, const uint64_t *counts, double threshold)
{
    for (size_t i = 0; i < model->classes.count; i++)
        if (counts[i] > 0 && 100.0 * (double)counts[i] >= threshold * (double)model->classes.at[i].total)
            return true;
    return false;
}
