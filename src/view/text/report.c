#include <inttypes.h>

#include "base/clock.h"
#include "stream/wait.h"
#include "view/text/text.h"

enum { WIDEST_COLUMN = 40, NEIGHBOURS_SHOWN = 6 };

struct section {
    FILE *out;
    const struct vp_profile *profile;
    double by_event[VP_MAX_EVENT_COLUMNS]; /* the samples of its rows */
    const struct vp_table *table;
    struct vp_report_style style;
    double samples;
    VP_VEC(const struct vp_row *) rows;
    enum vp_key columns[VP_KEY_COUNT];
    size_t widths[VP_KEY_COUNT], column_count;
};

static double percent(double part, double whole)
{
    return whole > 0 ? 100 * part / whole : 0;
}

static size_t characters(const char *text)
{
    size_t count = 0;
    for (; *text; text++)
        count += (*text & 0xc0) != 0x80;
    return count;
}

static size_t how_many(const struct section *section, size_t count, uint64_t limit)
{
    return section->style.limit == 0 || count < limit ? count : (size_t)limit;
}

static void widen(struct section *section, const char *const *labels)
{
    for (size_t i = 0; i < section->column_count; i++) {
        size_t width = characters(labels[section->columns[i]]);
        section->widths[i] = VP_MAX(section->widths[i], VP_MIN(width, (size_t)WIDEST_COLUMN));
    }
}

static void print_labels(const struct section *section, const char *const *labels)
{
    for (size_t i = 0; i < section->column_count; i++) {
        const char *label = labels[section->columns[i]];
        size_t width = characters(label);
        bool padded = i + 1 < section->column_count && width < section->widths[i];
        fprintf(section->out, "  %s%*s", label, padded ? (int)(section->widths[i] - width) : 0, "");
    }
}

/* A caller or callee is told by its frame alone. */
static void print_neighbour(const struct section *section, const struct vp_neighbour *neighbour)
{
    const char *labels[VP_KEY_COUNT];
    for (unsigned key = 0; key < VP_KEY_COUNT; key++)
        labels[key] = vp_key_is_of_frame(key) ? neighbour->labels[key] : "";
    fprintf(section->out, "%7s %6.2f%% %8s", "", percent(neighbour->worth, section->samples),
            section->table->spec.relation == VP_RELATION_CALLERS ? "<- from" : "-> calls");
    print_labels(section, labels);
    fputc('\n', section->out);
}

static int event_width(const struct section *section, size_t event)
{
    return (int)VP_MAX(characters(section->profile->counters.at[event].name), 7u);
}

/* Its largest share of any event. */
static double prominence(const struct section *section, const struct vp_row *row)
{
    double most = 0;
    for (size_t i = 0; i < section->table->spec.event_columns; i++)
        most = VP_MAX(most, percent(row->by_event[i], section->by_event[i]));
    return most;
}

static int compare_prominence(const void *left, const void *right, void *section)
{
    const struct vp_row *a = *(const struct vp_row *const *)left, *b = *(const struct vp_row *const *)right;
    double of_a = prominence(section, a), of_b = prominence(section, b);
    return of_a != of_b ? VP_COMPARE(of_b, of_a) : VP_COMPARE(a, b);
}

static void print_row(const struct section *section, const struct vp_row *row)
{
    FILE *out = section->out;
    double self = percent(row->self, section->samples);
    bool idle = row->total > 0 && row->idle == row->total;
    const char *colour = !section->style.colour ? "" : idle ? "\033[2m" : self >= 5 ? "\033[31m" : "";
    fprintf(out, "%s%6.2f%%%s %6.2f%% %8" PRIu64, colour, self, *colour ? "\033[0m" : "",
            percent(row->total, section->samples), vp_round(row->self));
    for (size_t i = 1; i < section->table->spec.event_columns; i++)
        fprintf(out, " %*.2f%%", event_width(section, i), percent(row->by_event[i], section->by_event[i]));
    print_labels(section, row->labels);
    fputs(idle && !row->labels[VP_KEY_MODE] ? "  (idle)\n" : "\n", out);

    size_t shown = how_many(section, row->neighbours.count, NEIGHBOURS_SHOWN);
    for (size_t i = 0; i < shown; i++)
        print_neighbour(section, &row->neighbours.at[i]);
    if (shown < row->neighbours.count)
        fprintf(out, "%26s... and %zu more\n", "", row->neighbours.count - shown);
}

static void print_rows(struct section *section)
{
    size_t shown = how_many(section, section->rows.count, section->style.limit);
    widen(section, vp_key_names);
    for (size_t i = 0; i < shown; i++) {
        const struct vp_row *row = section->rows.at[i];
        widen(section, row->labels);
        for (size_t n = 0; n < how_many(section, row->neighbours.count, NEIGHBOURS_SHOWN); n++)
            widen(section, row->neighbours.at[n].labels);
    }
    fprintf(section->out, "%s%7s %7s %8s", section->style.colour ? "\033[1m" : "", "self", "total",
            "samples");
    for (size_t i = 1; i < section->table->spec.event_columns; i++)
        fprintf(section->out, "  %*s", event_width(section, i), section->profile->counters.at[i].name);
    print_labels(section, vp_key_names);
    fputs(section->style.colour ? "\033[0m\n" : "\n", section->out);

    double left_out = 0;
    for (size_t i = 0; i < section->rows.count; i++) {
        if (i < shown)
            print_row(section, section->rows.at[i]);
        else
            left_out += section->rows.at[i]->self;
    }
    if (shown < section->rows.count)
        fprintf(section->out, "... and %zu more rows with %.2f%% of the samples; --limit 0 shows all\n",
                section->rows.count - shown, percent(left_out, section->samples));
}

static void print_heading(FILE *out, const struct vp_machine *machine, struct vp_machine_count count)
{
    fputs(machine->name, out);
    if (vp_machine_is_guest(machine))
        fprintf(out, " (%s guest)", machine->kind);
    fprintf(out, ": %" PRIu64 " samples", vp_round(count.samples - count.unsampled));
    if (machine->frequency && !count.by_own_period)
        fprintf(out, " at %" PRIu32 " Hz", machine->frequency);
    if (count.idle > 0 && count.unit)
        fprintf(out, ", with %.1f%% of its %s in the idle loop", percent(count.idle, count.samples),
                count.unit);
    else if (count.standing_still > count.steal)
        fprintf(out, ", %.1f%% busy and %.1f%% idle",
                percent(count.samples - count.standing_still, count.samples),
                percent(count.idle, count.samples));
    if (count.steal > 0)
        fprintf(out, ", %.1f%% waiting for a CPU", percent(count.steal, count.samples));
    fputc('\n', out);
}

/* With `machine` NULL, all rows. */
static void print_section(FILE *out, const struct vp_profile *profile, const struct vp_table *table,
                          struct vp_report_style style, const char *machine, double samples)
{
    struct section section = {
        .out = out, .profile = profile, .table = table, .style = style, .samples = samples};
    for (size_t i = 0; i < table->spec.key_count; i++)
        if (table->spec.keys[i] != VP_KEY_MACHINE || table->spec.key_count == 1)
            section.columns[section.column_count++] = table->spec.keys[i];
    VP_EACH (row, &table->rows)
        if (!machine || strcmp(row->labels[VP_KEY_MACHINE], machine) == 0)
            vp_vec_push(&section.rows, row);
    VP_EACH (row, &section.rows)
        for (size_t i = 0; i < table->spec.event_columns; i++)
            section.by_event[i] += (*row)->by_event[i];
    if (table->spec.event_columns && section.rows.count > 1)
        qsort_r(section.rows.at, section.rows.count, sizeof *section.rows.at, compare_prominence, &section);
    print_rows(&section);
    vp_vec_free(&section.rows);
}

/* Rows know a machine by its name, so machines of one name share a section: that of the first. */
static struct vp_machine_count *count_by_name(const struct vp_profile *profile, const struct vp_table *table)
{
    struct vp_machine_count *counts = vp_alloc(profile->machines.count, sizeof *counts);
    VP_SCOPED(vp_map_free) struct vp_map by_name = {0};
    for (size_t i = 0; i < profile->machines.count; i++) {
        uintptr_t name = (uintptr_t)profile->machines.at[i].name;
        if (!vp_map_get(&by_name, name))
            vp_map_put_pointer(&by_name, name, &counts[i]);
        struct vp_machine_count *sum = vp_map_get_pointer(&by_name, name);
        sum->samples += table->machines[i].samples;
        sum->idle += table->machines[i].idle;
        sum->other_events += table->machines[i].other_events;
        sum->by_own_period |= table->machines[i].by_own_period;
        sum->standing_still += table->machines[i].standing_still;
        sum->steal += table->machines[i].steal;
        sum->unsampled += table->machines[i].unsampled;
        sum->unit = sum->unit ? sum->unit : table->machines[i].unit;
    }
    return counts;
}

/* They are most of the samples of a guest's waits, so the totals would not add up without them. */
static void print_idle_waits(FILE *out, const struct vp_selection *selection)
{
    const struct vp_profile *profile = selection->profile;
    if (selection->picks_tasks || profile->counters.count < 2)
        return;
    uint64_t count = 0;
    VP_EACH (sample, &profile->samples)
        if (profile->contexts.at[sample->context].wait.kind == VP_WAIT_IDLE)
            vp_add_capped(&count, vp_sample_count(profile, sample));
    if (count > 0)
        fprintf(out, "  left out: %" PRIu64 " samples of tasks that only wait for work (--wait idle)\n",
                count);
}

void vp_print_report(FILE *out, const struct vp_selection *selection, const struct vp_table *table,
                     struct vp_report_style style)
{
    const struct vp_profile *profile = selection->profile;
    uint64_t samples = vp_round(table->total - table->unsampled);
    bool of_first =
        profile->counters.count == 1 ||
        (table->spec.event_columns && vp_round(table->events[0].samples) == vp_round(table->total));
    const char *event = of_first ? profile->counters.at[0].name : table->only_event;
    fprintf(out, "%" PRIu64 " samples%s%s", samples, event ? " of " : "", event ? event : "");
    if (samples != profile->total)
        fprintf(out, ", selected from %" PRIu64 ",", profile->total);
    fprintf(out, " in %.2f s%s\n", vp_seconds(profile->end - profile->start),
            vp_profile_complete(profile) ? "" : " (the profile is incomplete)");

    if (table->unsampled > 0)
        fprintf(out, "and CPU time without samples that is worth %" PRIu64 " more, shown as [unsampled]\n",
                vp_round(table->unsampled));
    for (size_t i = 0; i < table->spec.event_columns; i++) {
        const struct vp_counter *counter = &profile->counters.at[i];
        fprintf(out, "  %s: %" PRIu64 " samples, for ", counter->name, vp_round(table->events[i].samples));
        if (vp_counter_is_clock(counter) || strcmp(counter->name, VP_OFF_CPU_EVENT) == 0)
            fprintf(out, "%.2f s", table->events[i].estimate / (double)VP_SECOND);
        else
            fprintf(out, "a count of about %.3g", table->events[i].estimate);
        if (counter->missed)
            fprintf(out, ", scaled from %.0f%% of the time", 100 * vp_counter_share(counter));
        fputc('\n', out);
    }

    print_idle_waits(out, selection);
    vp_print_load(out, selection, style.limit);
    vp_print_waiting(out, selection, style.limit);

    /* Where the machine is the only key, its rows are there to be compared. */
    bool sections = vp_spec_has(&table->spec, VP_KEY_MACHINE) && table->spec.key_count > 1;
    VP_FREED struct vp_machine_count *counts = count_by_name(profile, table);
    for (size_t i = 0; i < profile->machines.count; i++) {
        const struct vp_machine *machine = &profile->machines.at[i];
        if (counts[i].samples == 0 && counts[i].other_events == 0)
            continue;
        fputs(sections ? "\n" : "", out);
        if (profile->machines.count > 1 || counts[i].idle > 0 || vp_machine_is_guest(machine))
            print_heading(out, machine, counts[i]);
        if (sections)
            print_section(out, profile, table, style, machine->name, counts[i].samples);
    }
    if (!sections) {
        fputc('\n', out);
        print_section(out, profile, table, style, NULL, table->total);
    }
}
