/* pprof's profile.proto, with ids that run 1, 2, 3 in the order of their tables, as some servers require. */
#include "stream/pprof.h"

#include "base/clock.h"
#include "base/text.h"
#include "view/export/export.h"
#include "view/gzip.h"

struct sum {
    uint32_t context, stack;
    double count, weight;
};

/* What a series adds to: one column of values for each unit, so that no two units are added up. */
struct measure {
    uint32_t column;
    double scale;
};

struct mapping {
    const struct vp_image *image;
    uint64_t lowest, highest;
};

struct exporter {
    const struct vp_selection *selection;
    const struct vp_profile *profile;
    size_t series_depth; /* 0: it is for a file */
    struct vp_buffer file, message, inner;
    struct vp_intern strings, functions;
    uint32_t *location_ids, *mapping_ids; /* by frame; by image */
    VP_VEC(uint32_t) locations;
    VP_VEC(struct mapping) mappings;
    VP_VEC(struct sum) sums;
    struct measure *measures; /* by series */
    struct vp_intern units;   /* the columns' names */
};

static void put_text(struct exporter *exporter, struct vp_buffer *message, unsigned field, const char *text)
{
    vp_proto_put_number(message, field, vp_intern(&exporter->strings, text, strlen(text), NULL));
}

static void put_type(struct exporter *exporter, unsigned field, const char *name, const char *unit)
{
    put_text(exporter, &exporter->message, VP_PPROF_TYPE_NAME, name);
    put_text(exporter, &exporter->message, VP_PPROF_TYPE_UNIT, unit);
    vp_proto_put_part(&exporter->file, field, &exporter->message);
}

static void add_up(struct exporter *exporter)
{
    const struct vp_profile *profile = exporter->profile;
    VP_SCOPED(vp_intern_free) struct vp_intern groups = {0};
    VP_SCOPED(vp_map_free) struct vp_map known = {0};
    VP_FREED uint32_t *group_of = vp_alloc(profile->contexts.count, sizeof *group_of);
    for (size_t i = 0; i < profile->contexts.count; i++) {
        const struct vp_context *context = &profile->contexts.at[i];
        uint32_t key[] = {context->machine, context->task, context->event, context->end,
                          context->mode == VP_MODE_IDLE};
        group_of[i] = vp_intern(&groups, key, sizeof key, NULL);
    }
    VP_EACH (sample, &profile->samples) {
        if (!vp_selected(exporter->selection, sample))
            continue;
        uint64_t key = (uint64_t)group_of[sample->context] << 32 | sample->stack,
                 number = vp_map_get(&known, key);
        if (!number) {
            vp_vec_push(&exporter->sums, (struct sum){sample->context, sample->stack, 0, 0});
            vp_map_put(&known, key, number = exporter->sums.count);
        }
        struct sum *sum = &exporter->sums.at[number - 1];
        double count = (double)vp_sample_count(profile, sample);
        bool taken = profile->contexts.at[sample->context].mode != VP_MODE_UNSAMPLED;
        sum->count += taken ? count : VP_MAX(vp_sample_worth(profile, sample), 1);
        sum->weight += (double)sample->weight * count;
    }
}

static const struct vp_series *series_of_sum(const struct exporter *exporter, const struct sum *sum)
{
    return vp_series_of(exporter->profile, &exporter->profile->contexts.at[sum->context]);
}

/* Cycles stay cycles, but beside a guest's timer and on a server, where they must add up with time. */
static void choose_columns(struct exporter *exporter)
{
    const struct vp_profile *profile = exporter->profile;
    bool any_clock = false;
    VP_EACH (sum, &exporter->sums)
        any_clock |= series_of_sum(exporter, sum)->is_clock;
    VP_EACH (sum, &exporter->sums) {
        const struct vp_series *series = series_of_sum(exporter, sum);
        const struct vp_counter *counter = &profile->counters.at[series->event];
        struct measure *measure = &exporter->measures[series - profile->series.at];
        if (measure->scale > 0)
            continue;
        bool timed = series->nanoseconds > 0 && !series->is_off_cpu &&
                     (any_clock || (exporter->series_depth && counter->frequency));
        const char *unit = timed ? "" : strcmp(counter->name, "samples") == 0 ? "events" : counter->name;
        *measure = (struct measure){vp_intern(&exporter->units, unit, strlen(unit), NULL),
                                    timed ? series->nanoseconds : 1};
    }
    if (exporter->sums.count == 0)
        vp_intern_string(&exporter->units, "");
}

/* The column with no name is time. */
static void put_unit(struct exporter *exporter, unsigned field, uint32_t column)
{
    VP_FREED char *event = vp_strdup(vp_intern_at(&exporter->units, column));
    for (char *dash = event; (dash = strchr(dash, '-'));)
        *dash = '_';
    put_type(exporter, field, *event ? event : "cpu", *event ? "count" : "nanoseconds");
}

static uint64_t period_of_first_column(const struct exporter *exporter)
{
    if (exporter->sums.count == 0)
        return 0;
    const struct vp_series *series = series_of_sum(exporter, exporter->sums.at);
    const struct vp_counter *counter = &exporter->profile->counters.at[series->event];
    bool timed = !*(const char *)vp_intern_at(&exporter->units, 0);
    if (!timed)
        return counter->period;
    return counter->frequency ? VP_SECOND / counter->frequency
                              : vp_round(1e9 * vp_seconds_per_sample(series));
}

static void put_types(struct exporter *exporter)
{
    put_type(exporter, VP_PPROF_SAMPLE_TYPE, "samples", "count");
    for (uint32_t column = 0; column < exporter->units.keys.count; column++)
        put_unit(exporter, VP_PPROF_SAMPLE_TYPE, column);
    put_unit(exporter, VP_PPROF_PERIOD_TYPE, 0);
    vp_proto_put_number(&exporter->file, VP_PPROF_PERIOD, period_of_first_column(exporter));
}

static void put_label(struct exporter *exporter, const char *key, const char *text, uint32_t number)
{
    if (text ? !*text : number == VP_NO_TASK)
        return;
    put_text(exporter, &exporter->inner, VP_PPROF_LABEL_KEY, key);
    if (text)
        put_text(exporter, &exporter->inner, VP_PPROF_LABEL_TEXT, text);
    else
        vp_proto_put_number(&exporter->inner, VP_PPROF_LABEL_NUMBER, number);
    vp_proto_put_part(&exporter->message, VP_PPROF_SAMPLE_LABEL, &exporter->inner);
}

static void put_sample(struct exporter *exporter, const struct sum *sum)
{
    const struct vp_profile *profile = exporter->profile;
    size_t room = exporter->series_depth ? exporter->series_depth : SIZE_MAX;
    for (uint32_t node = sum->stack; node && room-- > 0; node = profile->stacks.at[node].parent) {
        uint32_t frame = profile->stacks.at[node].item;
        if (!exporter->location_ids[frame]) {
            vp_vec_push(&exporter->locations, frame);
            exporter->location_ids[frame] = (uint32_t)exporter->locations.count;
        }
        vp_buffer_uleb(&exporter->inner, exporter->location_ids[frame]);
    }
    vp_proto_put_part(&exporter->message, VP_PPROF_SAMPLE_LOCATION, &exporter->inner);
    struct measure measure = exporter->measures[profile->contexts.at[sum->context].series];
    vp_buffer_uleb(&exporter->inner, vp_round(sum->count));
    for (uint32_t column = 0; column < exporter->units.keys.count; column++)
        vp_buffer_uleb(&exporter->inner,
                       column == measure.column ? vp_round(sum->weight * measure.scale) : 0);
    vp_proto_put_part(&exporter->message, VP_PPROF_SAMPLE_VALUE, &exporter->inner);

    const struct vp_context *context = &profile->contexts.at[sum->context];
    const struct vp_machine *machine = &profile->machines.at[context->machine];
    const struct vp_task *task = &profile->tasks.at[context->task];
    if (exporter->series_depth) {
        put_label(exporter, VP_PPROF_PROCESS, task->process, 0);
        put_label(exporter, "container", task->cgroup, 0);
        vp_proto_put_part(&exporter->file, VP_PPROF_SAMPLE, &exporter->message);
        return;
    }
    put_label(exporter, "machine", machine->name, 0);
    put_label(exporter, VP_PPROF_GUEST, vp_machine_is_guest(machine) ? machine->name : "", 0);
    put_label(exporter, VP_PPROF_PROCESS, task->process, 0);
    put_label(exporter, VP_PPROF_THREAD, context->mode == VP_MODE_IDLE ? "[idle]" : task->thread, 0);
    put_label(exporter, VP_PPROF_CGROUP, task->cgroup, 0);
    put_label(exporter, VP_PPROF_TRUNCATED,
              vp_end_is_early(context->end) ? vp_stack_end_reason(context->end)->key : "", 0);
    put_label(exporter, VP_PPROF_PID, NULL, task->pid);
    put_label(exporter, VP_PPROF_TID, NULL, task->tid);
    vp_proto_put_part(&exporter->file, VP_PPROF_SAMPLE, &exporter->message);
}

static uint64_t function_id(struct exporter *exporter, uint32_t frame)
{
    const struct vp_frame *own = &exporter->profile->frames.at[frame];
    struct vp_labels *labels = exporter->selection->labels;
    const char *names[3] = {vp_frame_label(labels, frame, VP_KEY_SYMBOL)};
    names[1] = own->symbol ? vp_label(labels, "%s", own->symbol) : names[0];
    names[2] = vp_frame_is_in_source(own) ? vp_label(labels, "%s", own->image->path) : NULL;
    bool added;
    uint64_t id = vp_intern(&exporter->functions, names, sizeof names, &added) + UINT64_C(1);
    if (added) {
        vp_proto_put_number(&exporter->message, VP_PPROF_ID, id);
        put_text(exporter, &exporter->message, VP_PPROF_FUNCTION_NAME, names[0]);
        put_text(exporter, &exporter->message, VP_PPROF_FUNCTION_SYSTEM_NAME, names[1]);
        if (names[2])
            put_text(exporter, &exporter->message, VP_PPROF_FUNCTION_FILE, names[2]);
        vp_proto_put_part(&exporter->file, VP_PPROF_FUNCTION, &exporter->message);
    }
    return id;
}

static uint64_t mapping_id(struct exporter *exporter, const struct vp_frame *frame)
{
    if (!frame->image)
        return 0;
    uint32_t *id = &exporter->mapping_ids[frame->image->serial];
    if (!*id) {
        vp_vec_push(&exporter->mappings, (struct mapping){frame->image, frame->address, frame->address});
        *id = (uint32_t)exporter->mappings.count;
    }
    struct mapping *mapping = &exporter->mappings.at[*id - 1];
    mapping->lowest = VP_MIN(mapping->lowest, frame->address);
    mapping->highest = VP_MAX(mapping->highest, frame->address);
    return *id;
}

static void put_location(struct exporter *exporter, uint32_t index)
{
    const struct vp_frame *frame = &exporter->profile->frames.at[index];
    vp_proto_put_number(&exporter->inner, VP_PPROF_LINE_FUNCTION, function_id(exporter, index));
    if (vp_frame_is_in_source(frame))
        vp_proto_put_number(&exporter->inner, VP_PPROF_LINE_NUMBER, frame->address);
    vp_proto_put_number(&exporter->message, VP_PPROF_ID, exporter->location_ids[index]);
    vp_proto_put_number(&exporter->message, VP_PPROF_LOCATION_MAPPING, mapping_id(exporter, frame));
    vp_proto_put_number(&exporter->message, VP_PPROF_LOCATION_ADDRESS, frame->address);
    vp_proto_put_part(&exporter->message, VP_PPROF_LOCATION_LINE, &exporter->inner);
    vp_proto_put_part(&exporter->file, VP_PPROF_LOCATION, &exporter->message);
}

/* A file is as if mapped whole at address 0. */
static void put_mapping(struct exporter *exporter, const struct mapping *mapping)
{
    const struct vp_image *image = mapping->image;
    char build_id[2 * VP_MAX_BUILD_ID + 1];
    vp_hex(build_id, image->build_id.bytes, image->build_id.length);
    struct vp_buffer *message = &exporter->message;
    vp_proto_put_number(message, VP_PPROF_ID, exporter->mapping_ids[image->serial]);
    vp_proto_put_number(message, VP_PPROF_MAPPING_START, image->kind == VP_IMAGE_FILE ? 0 : mapping->lowest);
    vp_proto_put_number(message, VP_PPROF_MAPPING_LIMIT, mapping->highest + 1);
    put_text(exporter, message, VP_PPROF_MAPPING_FILE,
             vp_label(exporter->selection->labels, "%s", image->path));
    put_text(exporter, message, VP_PPROF_MAPPING_BUILD_ID, build_id);
    vp_proto_put_number(message, VP_PPROF_MAPPING_HAS_FUNCTIONS, true);
    vp_proto_put_part(&exporter->file, VP_PPROF_MAPPING, message);
}

/* pprof takes the first mapping for the program, which is where the busiest stack has its root. */
static void map_the_program_first(struct exporter *exporter)
{
    const struct vp_profile *profile = exporter->profile;
    const struct vp_frame *program = NULL;
    double most = 0;
    VP_EACH (sum, &exporter->sums) {
        uint32_t root = sum->stack;
        while (sum->count > most && profile->stacks.at[root].parent)
            root = profile->stacks.at[root].parent;
        if (sum->count > most && vp_profile_leaf(profile, root)->mode == VP_MODE_USER) {
            program = vp_profile_leaf(profile, root);
            most = sum->count;
        }
    }
    if (program)
        mapping_id(exporter, program);
}

static void put_profile(struct exporter *exporter)
{
    const struct vp_profile *profile = exporter->profile;
    vp_intern_string(&exporter->strings, "");
    add_up(exporter);
    choose_columns(exporter);
    put_types(exporter);
    vp_proto_put_number(&exporter->file, VP_PPROF_TIME, profile->start_realtime);
    vp_proto_put_number(&exporter->file, VP_PPROF_DURATION, profile->end - profile->start);
    VP_EACH (sum, &exporter->sums)
        put_sample(exporter, sum);
    map_the_program_first(exporter);
    VP_EACH (frame, &exporter->locations)
        put_location(exporter, *frame);
    VP_EACH (mapping, &exporter->mappings)
        put_mapping(exporter, mapping);
    VP_EACH (string, &exporter->strings.keys)
        vp_proto_put_bytes(&exporter->file, VP_PPROF_STRING, string->bytes, string->length);
}

void vp_export_pprof_series(struct vp_buffer *out, const struct vp_selection *selection, size_t depth)
{
    const struct vp_profile *profile = selection->profile;
    VP_FREED uint32_t *location_ids = vp_alloc(profile->frames.count, sizeof *location_ids);
    VP_FREED uint32_t *mapping_ids = vp_alloc(profile->images.count, sizeof *mapping_ids);
    VP_FREED struct measure *measures = vp_alloc(profile->series.count, sizeof *measures);
    struct exporter exporter = {selection,
                                profile,
                                depth,
                                .measures = measures,
                                .location_ids = location_ids,
                                .mapping_ids = mapping_ids};
    put_profile(&exporter);
    vp_buffer_free(out);
    *out = exporter.file;
    vp_buffer_free(&exporter.message);
    vp_buffer_free(&exporter.inner);
    vp_intern_free(&exporter.strings);
    vp_intern_free(&exporter.functions);
    vp_intern_free(&exporter.units);
    vp_vec_free(&exporter.locations);
    vp_vec_free(&exporter.mappings);
    vp_vec_free(&exporter.sums);
}

void vp_export_pprof(FILE *out, const struct vp_selection *selection)
{
    VP_SCOPED(vp_buffer_free) struct vp_buffer file = {0};
    vp_export_pprof_series(&file, selection, 0);
    vp_gzip(&file);
    fwrite(file.at, 1, file.count, out);
}
