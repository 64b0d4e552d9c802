#include "query/table.h"

#include "query/tally.h"
#include "stream/standstill.h"

/* The labels that a context or a frame gives to a row. */
struct part {
    const char *labels[VP_KEY_COUNT];
    uint32_t machine;
    uint32_t event, is_further; /* with event columns: it is not its machine's first */
    uint16_t mode, selected;    /* a sample's mode, where that holds for all its frames; or 0 */
};

/* A class's row, while its group is the one being counted. */
struct class_row {
    uint32_t group_plus_one, row;
    bool selected;
};

struct edge {
    uint32_t row, neighbour;
    double worth;
    uint64_t counted_until;
};

struct builder {
    struct vp_table *table;
    const struct vp_selection *selection;
    struct vp_intern groups, classes;
    struct class_row *class_rows;
    VP_VEC(uint64_t) counted_until; /* by row: the end of the last branch that is in its total */
    struct vp_map edge_numbers;
    VP_VEC(struct edge) edges;
};

bool vp_spec_has(const struct vp_table_spec *spec, enum vp_key key)
{
    for (size_t i = 0; i < spec->key_count; i++)
        if (spec->keys[i] == key)
            return true;
    return false;
}

void vp_spec_add(struct vp_table_spec *spec, enum vp_key key)
{
    if (!vp_spec_has(spec, key))
        spec->keys[spec->key_count++] = key;
}

/* Numbers the frames, or the contexts, so that those with equal labels get the same number. */
static uint32_t *classify(struct builder *builder, bool frames)
{
    const struct vp_selection *selection = builder->selection;
    const struct vp_table_spec *spec = &builder->table->spec;
    size_t count = frames ? selection->profile->frames.count : selection->profile->contexts.count;
    uint32_t *numbers = vp_alloc(count, sizeof *numbers);
    VP_FREED const struct vp_series **first =
        spec->event_columns ? vp_first_series(selection->profile, NULL) : NULL;
    for (uint32_t i = 0; i < count; i++) {
        struct part part = {0};
        for (const enum vp_key *key = spec->keys; key < spec->keys + spec->key_count; key++)
            if (vp_key_is_of_frame(*key) == frames)
                part.labels[*key] = (frames ? vp_frame_label : vp_context_label)(selection->labels, i, *key);
        if (frames) {
            part.selected = selection->frames[i];
        } else {
            part.event = spec->event_columns ? selection->profile->contexts.at[i].event : 0;
            part.machine = selection->profile->contexts.at[i].machine;
            part.is_further = first && part.event != first[part.machine]->event;
            uint32_t mode = selection->profile->contexts.at[i].mode;
            part.mode = mode >= VP_MODE_IDLE && mode < VP_MODE_COUNT ? (uint16_t)mode : 0;
        }
        numbers[i] = vp_intern(frames ? &builder->classes : &builder->groups, &part, sizeof part, NULL);
    }
    return numbers;
}

static struct class_row make_row(struct builder *builder, uint32_t group_number, uint32_t class_number)
{
    struct vp_table *table = builder->table;
    const struct part *group = vp_intern_at(&builder->groups, group_number);
    const struct part *class = vp_intern_at(&builder->classes, class_number);
    const char *labels[VP_KEY_COUNT];
    for (unsigned key = 0; key < VP_KEY_COUNT; key++)
        labels[key] = (vp_key_is_of_frame(key) ? class : group)->labels[key];
    if (group->mode && labels[VP_KEY_MODE])
        labels[VP_KEY_MODE] = vp_label(builder->selection->labels, "%s", vp_mode_name(group->mode));
    bool added;
    uint32_t row = vp_intern(&table->label_sets, labels, sizeof labels, &added);
    if (added) {
        double *by_event =
            table->spec.event_columns ? vp_alloc(table->spec.event_columns, sizeof *by_event) : NULL;
        vp_vec_push(&table->rows,
                    (struct vp_row){.labels = vp_intern_at(&table->label_sets, row), .by_event = by_event});
        vp_vec_push(&builder->counted_until, 0);
    }
    return (struct class_row){group_number + 1, row, class->selected};
}

static void count_edge(struct builder *builder, const struct vp_branch *branch, struct class_row from,
                       struct class_row to)
{
    if (!from.selected || from.row == to.row)
        return;
    uint64_t key = (uint64_t)from.row << 32 | to.row, number = vp_map_get(&builder->edge_numbers, key);
    if (!number) {
        vp_vec_push(&builder->edges, (struct edge){.row = from.row, .neighbour = to.row});
        number = builder->edges.count;
        vp_map_put(&builder->edge_numbers, key, number);
    }
    struct edge *edge = &builder->edges.at[number - 1];
    if (branch->number >= edge->counted_until) {
        edge->worth += branch->total;
        edge->counted_until = branch->end;
    }
}

static void count_in_column(struct builder *builder, const struct vp_tally *tally,
                            const struct vp_tally_entry *entry)
{
    const struct part *group = vp_intern_at(&builder->groups, entry->group);
    if (group->event >= builder->table->spec.event_columns)
        return;
    struct class_row leaf = make_row(builder, entry->group, tally->paths.at[entry->path].item);
    builder->table->events[group->event].samples += entry->worth;
    builder->table->machines[group->machine].other_events += group->is_further ? entry->worth : 0;
    if (leaf.selected)
        builder->table->rows.at[leaf.row].by_event[group->event] += entry->worth;
}

static void mark_own_periods(struct vp_table *table, const struct vp_selection *selection)
{
    const struct vp_profile *profile = selection->profile;
    for (size_t i = 0; i < profile->contexts.count; i++) {
        const struct vp_context *context = &profile->contexts.at[i];
        if (selection->contexts[i] && context->event > 0 && profile->counters.at[context->event].period)
            table->machines[context->machine].by_own_period = true;
    }
}

/* An idle CPU has few cycles. Only a KVM guest's idle time is given the cycles that work would have had. */
static void mark_units(struct vp_table *table, const struct vp_selection *selection)
{
    const struct vp_profile *profile = selection->profile;
    VP_FREED const struct vp_series **first = vp_first_series(profile, selection->contexts);
    for (size_t i = 0; i < profile->machines.count; i++)
        if (first[i] && !first[i]->is_clock &&
            vp_machine_sampling(&profile->machines.at[i]) != VP_SAMPLED_ON_HOST_EVENTS &&
            profile->machines.at[i].cpus > 0)
            table->machines[i].unit = profile->counters.at[first[i]->event].name;
}

static void estimate_events(struct vp_table *table, const struct vp_selection *selection)
{
    const struct vp_profile *profile = selection->profile;
    VP_EACH (sample, &profile->samples) {
        const struct vp_context *context = &profile->contexts.at[sample->context];
        if (context->event < table->spec.event_columns && vp_selected(selection, sample))
            table->events[context->event].estimate += (double)sample->weight * (double)context->count;
    }
    for (size_t i = 0; i < table->spec.event_columns; i++)
        if (vp_counter_share(&profile->counters.at[i]) > 0)
            table->events[i].estimate /= vp_counter_share(&profile->counters.at[i]);
}

static bool is_empty(const struct vp_table *table, const struct vp_row *row)
{
    for (size_t i = 0; i < table->spec.event_columns; i++)
        if (row->by_event[i] > 0)
            return false;
    return row->total == 0;
}

static struct class_row row_of(struct builder *builder, uint32_t group, uint32_t class)
{
    if (builder->class_rows[class].group_plus_one != group + 1)
        builder->class_rows[class] = make_row(builder, group, class);
    return builder->class_rows[class];
}

static void count_group(struct builder *builder, const struct vp_tally *tally)
{
    struct vp_table *table = builder->table;
    const struct part *group = vp_intern_at(&builder->groups, tally->group);
    if (group->is_further)
        return;
    const struct vp_branch *branches = tally->branches.at;
    bool idle = group->mode == VP_MODE_IDLE;
    table->total += branches->total;
    table->machines[group->machine].samples += branches->total;
    table->machines[group->machine].idle += idle ? branches->total : 0;
    table->machines[group->machine].steal += group->mode == VP_MODE_STEAL ? branches->total : 0;
    table->machines[group->machine].standing_still += vp_mode_stands_still(group->mode) ? branches->total : 0;
    double unsampled = group->mode == VP_MODE_UNSAMPLED ? branches->total : 0;
    table->machines[group->machine].unsampled += unsampled;
    table->unsampled += unsampled;

    for (const struct vp_branch *branch = branches + 1; branch < branches + tally->branches.count; branch++) {
        struct class_row here = row_of(builder, tally->group, branch->item);
        struct vp_row *row = &table->rows.at[here.row];
        row->self += here.selected ? branch->self : 0;
        if (here.selected && branch->number >= builder->counted_until.at[here.row]) {
            builder->counted_until.at[here.row] = branch->end;
            row->total += branch->total;
            row->idle += idle ? branch->total : 0;
        }
        if (!branch->caller || !table->spec.relation)
            continue;
        struct class_row caller = row_of(builder, tally->group, branches[branch->caller].item);
        if (table->spec.relation == VP_RELATION_CALLERS)
            count_edge(builder, branch, here, caller);
        else
            count_edge(builder, branch, caller, here);
    }
}

static int compare_labels(const char *const *a, const char *const *b)
{
    for (unsigned key = 0; key < VP_KEY_COUNT; key++)
        if (a[key] != b[key])
            return vp_key_is_number(key) ? strverscmp(a[key], b[key]) : strcmp(a[key], b[key]);
    return 0;
}

static int compare_by_total(const void *left, const void *right)
{
    const struct vp_row *a = left, *b = right;
    if (a->total != b->total)
        return VP_COMPARE(b->total, a->total);
    return a->self != b->self ? VP_COMPARE(b->self, a->self) : compare_labels(a->labels, b->labels);
}

static int compare_by_self(const void *left, const void *right)
{
    const struct vp_row *a = left, *b = right;
    return a->self != b->self ? VP_COMPARE(b->self, a->self) : compare_by_total(a, b);
}

static int compare_neighbours(const void *left, const void *right)
{
    const struct vp_neighbour *a = left, *b = right;
    return a->worth != b->worth ? VP_COMPARE(b->worth, a->worth) : compare_labels(a->labels, b->labels);
}

static void arrange_rows(struct builder *builder)
{
    struct vp_table *table = builder->table;
    VP_EACH (edge, &builder->edges) {
        struct vp_neighbour neighbour = {table->rows.at[edge->neighbour].labels, edge->worth};
        vp_vec_push(&table->rows.at[edge->row].neighbours, neighbour);
    }
    size_t kept = 0;
    VP_EACH (row, &table->rows) {
        vp_vec_sort(&row->neighbours, compare_neighbours);
        if (is_empty(table, row))
            free(row->by_event);
        else
            table->rows.at[kept++] = *row;
    }
    table->rows.count = kept;
    vp_vec_sort(&table->rows, table->spec.relation ? compare_by_total : compare_by_self);
}

static const char *only_event(const struct vp_selection *selection)
{
    const struct vp_profile *profile = selection->profile;
    const char *only = NULL;
    for (size_t i = 0; i < profile->contexts.count; i++) {
        const char *name = profile->counters.at[profile->contexts.at[i].event].name;
        if (selection->contexts[i] && only && only != name)
            return NULL;
        only = selection->contexts[i] ? name : only;
    }
    return only;
}

struct vp_table vp_table_build(const struct vp_selection *selection, const struct vp_table_spec *spec)
{
    struct vp_table table = {.spec = *spec, .only_event = only_event(selection)};
    table.machines = vp_alloc(selection->profile->machines.count, sizeof *table.machines);
    struct builder builder = {.table = &table, .selection = selection};
    VP_FREED uint32_t *groups = classify(&builder, false);
    VP_FREED uint32_t *classes = classify(&builder, true);
    VP_SCOPED(vp_tally_free) struct vp_tally tally = vp_tally(selection, groups, classes);
    builder.class_rows = vp_alloc(builder.classes.keys.count, sizeof *builder.class_rows);
    VP_EACH (entry, &tally.entries)
        count_in_column(&builder, &tally, entry);
    while (vp_tally_next_group(&tally))
        count_group(&builder, &tally);
    arrange_rows(&builder);
    mark_units(&table, selection);
    if (spec->event_columns)
        estimate_events(&table, selection);
    else
        mark_own_periods(&table, selection);

    vp_intern_free(&builder.groups);
    vp_intern_free(&builder.classes);
    free(builder.class_rows);
    vp_vec_free(&builder.counted_until);
    vp_map_free(&builder.edge_numbers);
    vp_vec_free(&builder.edges);
    return table;
}

void vp_table_free(struct vp_table *table)
{
    VP_EACH (row, &table->rows) {
        vp_vec_free(&row->neighbours);
        free(row->by_event);
    }
    vp_vec_free(&table->rows);
    free(table->machines);
    vp_intern_free(&table->label_sets);
}
