#include <inttypes.h>
#include <jansson.h>

#include "base/clock.h"
#include "base/text.h"
#include "store/format.h"
#include "stream/wait.h"
#include "view/text/text.h"

static const char *const part_keys[VP_PART_COUNT] = {"lost", "unnamed", "stacks"};

static void set_count(json_t *object, const char *key, uint64_t count)
{
    json_object_set_new(object, key, json_integer((json_int_t)VP_MIN(count, (uint64_t)INT64_MAX)));
}

static void set_text(json_t *object, const char *key, const char *text)
{
    json_object_set_new(object, key, json_string(text));
}

static void set_seconds(json_t *object, const char *key, uint64_t nanoseconds)
{
    json_object_set_new(object, key, json_real(vp_seconds(nanoseconds)));
}

static json_t *add_array(json_t *object, const char *key)
{
    json_t *array = json_array();
    json_object_set_new(object, key, array);
    return array;
}

static json_t *add_object(json_t *object, const char *key)
{
    json_t *member = json_object();
    json_object_set_new(object, key, member);
    return member;
}

static json_t *append_object(json_t *array)
{
    json_t *object = json_object();
    json_array_append_new(array, object);
    return object;
}

static void dump(FILE *out, json_t *value, size_t flags)
{
    json_dumpf(value, out, flags | JSON_REAL_PRECISION(15));
    json_decref(value);
}

static void set_labels(json_t *object, const struct vp_table_spec *spec, const char *const *labels)
{
    for (const enum vp_key *key = spec->keys; key < spec->keys + spec->key_count; key++) {
        uint64_t number;
        if (!vp_key_is_number(*key))
            set_text(object, vp_key_names[*key], labels[*key]);
        else if (vp_parse_number(labels[*key], 0, UINT32_MAX, &number))
            set_count(object, vp_key_names[*key], number);
        else
            json_object_set_new(object, vp_key_names[*key], json_null());
    }
}

static json_t *row_json(const struct vp_table *table, const struct vp_row *row)
{
    const struct vp_table_spec *spec = &table->spec;
    json_t *object = json_object();
    set_labels(object, spec, row->labels);
    set_count(object, "self", vp_round(row->self));
    set_count(object, "total", vp_round(row->total));
    if (row->idle > 0)
        set_count(object, "idle", vp_round(row->idle));
    json_t *events = spec->event_columns ? add_array(object, "events") : NULL;
    for (size_t i = 0; i < spec->event_columns; i++)
        json_array_append_new(events, json_integer((json_int_t)vp_round(row->by_event[i])));
    if (spec->relation == VP_RELATION_NONE)
        return object;
    json_t *list = add_array(object, spec->relation == VP_RELATION_CALLERS ? "callers" : "callees");
    VP_EACH (neighbour, &row->neighbours) {
        json_t *item = append_object(list);
        set_labels(item, spec, neighbour->labels);
        set_count(item, "samples", vp_round(neighbour->worth));
    }
    return object;
}

static json_t *event_columns_json(const struct vp_profile *profile, const struct vp_table *table)
{
    json_t *events = json_array();
    for (size_t i = 0; i < table->spec.event_columns; i++) {
        json_t *event = append_object(events);
        set_text(event, "name", profile->counters.at[i].name);
        set_count(event, "samples", vp_round(table->events[i].samples));
        json_object_set_new(event, "estimate", json_real(table->events[i].estimate));
        json_object_set_new(event, "running", json_real(vp_counter_share(&profile->counters.at[i])));
    }
    return events;
}

static void print_waits(FILE *out, const struct vp_selection *selection)
{
    VP_SCOPED(vp_wait_table_free) struct vp_wait_table table = vp_wait_table_build(selection);
    VP_EACH (row, &table.rows) {
        json_t *wait = json_object();
        set_text(wait, "machine", selection->profile->machines.at[row->machine].name);
        set_text(wait, "process", row->process);
        set_text(wait, "wait", vp_wait_name(row->kind));
        set_text(wait, "where", row->callers);
        json_object_set_new(wait, "waits_on", *row->object ? json_string(row->object) : json_null());
        json_object_set_new(wait, "seconds", json_real(row->seconds));
        fputs(row == table.rows.at ? ",\n \"waits\": [\n  " : ",\n  ", out);
        dump(out, wait, 0);
    }
    fputs(table.rows.count ? "]" : "", out);
}

/* Row by row, so that no tree of the whole is held. */
void vp_print_report_json(FILE *out, const struct vp_selection *selection, const struct vp_table *table)
{
    const struct vp_profile *profile = selection->profile;
    fprintf(out, "{\"total\": %" PRIu64 ", \"complete\": %s,\n \"machines\": ", vp_round(table->total),
            vp_profile_complete(profile) ? "true" : "false");
    json_t *machines = json_array();
    for (size_t i = 0; i < profile->machines.count; i++) {
        json_t *machine = append_object(machines);
        set_text(machine, "name", profile->machines.at[i].name);
        set_count(machine, "samples", vp_round(table->machines[i].samples));
        set_count(machine, "idle", vp_round(table->machines[i].idle));
        if (table->machines[i].unsampled > 0)
            set_count(machine, "unsampled", vp_round(table->machines[i].unsampled));
    }
    dump(out, machines, 0);
    if (table->spec.event_columns) {
        fputs(",\n \"events\": ", out);
        dump(out, event_columns_json(profile, table), 0);
    }
    print_waits(out, selection);
    fputs(",\n \"rows\": [", out);
    VP_EACH (row, &table->rows) {
        fputs(row == table->rows.at ? "\n  " : ",\n  ", out);
        dump(out, row_json(table, row), 0);
    }
    fputs("]}\n", out);
}

static void set_counts(json_t *object, const struct vp_counts *counts)
{
    set_count(object, "samples", counts->samples);
    set_count(object, "idle", counts->idle);
    set_count(object, "steal", counts->steal);
    set_count(object, "recovered_stacks", counts->recovered);
    for (unsigned part = 0; part < VP_PART_COUNT; part++) {
        json_t *causes = add_object(object, part_keys[part]);
        if (part == VP_PART_STACKS)
            set_count(causes, vp_stack_end_reason(VP_END_COMPLETE)->key, 0);
        else
            set_count(causes, "total", counts->faults[part]);
        for (unsigned cause = 0; cause < VP_CAUSES; cause++)
            if (counts->by_cause[part][cause])
                set_count(causes, vp_part_reason(part, cause)->key, counts->by_cause[part][cause]);
    }
}

static void set_overhead(json_t *object, const struct vp_cost *costs, size_t count)
{
    struct vp_cost sum = {0};
    for (size_t i = 0; i < count; i++)
        vp_cost_add(&sum, &costs[i]);
    json_t *overhead = add_object(object, "overhead");
    set_seconds(overhead, "cpu_seconds", sum.cpu_time);
    set_seconds(overhead, "guest_pause_seconds", sum.pause_time);
    set_count(overhead, "guest_pauses", sum.pauses);
    set_count(overhead, "guest_samples_skipped", sum.skipped);
}

static void add_events(json_t *events, const struct vp_profile *profile)
{
    VP_EACH (counter, &profile->counters) {
        json_t *event = append_object(events);
        set_text(event, "name", counter->name);
        set_text(event, "requested", counter->requested);
        json_object_set_new(event, "fallback_reason",
                            *counter->fallback_reason ? json_string(counter->fallback_reason) : json_null());
        set_count(event, "frequency", counter->frequency);
        set_count(event, "period", counter->period);
        json_object_set_new(event, "running", json_real(vp_counter_share(counter)));
    }
}

static void set_wall_time(json_t *account, const struct vp_wall_time *time)
{
    for (unsigned number = 0; number < VP_WALL_PARTS; number++) {
        json_t *part = add_object(account, vp_wall_words[number].key);
        json_object_set_new(part, "percent", json_real(time->percent[number]));
        json_object_set_new(part, "seconds", json_real(time->seconds[number]));
        add_array(part, "causes");
    }
    VP_EACH (cause, &time->causes) {
        json_t *item = append_object(
            json_object_get(json_object_get(account, vp_wall_words[cause->part].key), "causes"));
        set_text(item, "name", cause->name);
        json_object_set_new(item, "seconds", json_real(cause->seconds));
    }
}

static void add_machines(json_t *machines, const struct vp_profile *profile, const struct vp_account *account)
{
    VP_SCOPED(vp_wall_times_free) struct vp_wall_times times = vp_wall_times_build(profile, 0, UINT64_MAX);
    for (size_t i = 0; i < profile->machines.count; i++) {
        const struct vp_machine *facts = &profile->machines.at[i];
        json_t *machine = append_object(machines);
        set_text(machine, "name", facts->name);
        set_text(machine, "kind", facts->kind);
        set_text(machine, "release", facts->release);
        set_text(machine, "method", facts->method);
        set_count(machine, "cpus", facts->cpus);
        set_count(machine, "frequency", facts->frequency);
        set_counts(machine, &account->machines[i]);
        set_overhead(machine, &profile->costs.at[i], 1);
        if (times.machines.at[i].total > 0)
            set_wall_time(add_object(machine, "account"), &times.machines.at[i]);
        add_array(machine, "by_cpu");
    }
    VP_EACH (counts, &account->cpus) {
        json_t *cpu = append_object(json_object_get(json_array_get(machines, counts->machine), "by_cpu"));
        json_object_set_new(cpu, "cpu", counts->cpu == VP_NO_CPU ? json_null() : json_integer(counts->cpu));
        set_counts(cpu, &counts->counts);
    }
}

static void add_notes(json_t *notes, const struct vp_profile *profile)
{
    VP_EACH (stored, &profile->notes) {
        json_t *note = append_object(notes);
        set_text(note, "machine", profile->machines.at[stored->machine].name);
        set_text(note, "text", stored->text);
        set_text(note, "remedy", stored->remedy);
    }
}

static void add_wanted(json_t *files, const struct vp_profile *profile, const struct vp_account *account)
{
    VP_EACH (wanted, &account->wanted) {
        const struct vp_image *image = &wanted->file->image;
        char id[2 * VP_MAX_BUILD_ID + 1];
        vp_hex(id, image->build_id.bytes, image->build_id.length);
        VP_FREED char *path = vp_text_printable(image->path);
        json_t *file = append_object(files);
        set_text(file, "machine", profile->machines.at[wanted->machine].name);
        set_text(file, "path", path);
        set_text(file, "build_id", id);
        set_text(file, "cause", vp_unnamed_reason(wanted->cause)->key);
        set_count(file, "samples", wanted->samples);
    }
}

void vp_print_info_json(FILE *out, const struct vp_profile *profile, const struct vp_account *account)
{
    json_t *root = json_object();
    set_count(root, "format_version", VP_FORMAT_VERSION);
    json_object_set_new(root, "complete", json_boolean(vp_profile_complete(profile)));
    set_text(root, "command", profile->command);
    set_seconds(root, "started", profile->start_realtime);
    set_seconds(root, "seconds", profile->end - profile->start);
    set_count(root, "bytes", profile->bytes);
    set_count(root, "damaged_parts", profile->damaged_parts);
    set_count(root, "skipped_bytes", profile->skipped_bytes);
    set_counts(root, &account->all);
    set_overhead(root, profile->costs.at, profile->costs.count);
    add_events(add_array(root, "events"), profile);
    add_machines(add_array(root, "machines"), profile, account);
    add_notes(add_array(root, "notes"), profile);
    add_wanted(add_array(root, "wanted_files"), profile, account);
    dump(out, root, JSON_INDENT(1));
    fputc('\n', out);
}
