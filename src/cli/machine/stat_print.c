#include "cli/machine/stat_print.h"

#include <jansson.h>

#include "base/clock.h"
#include "perfabi/event_names.h"

enum { MOST_PER_NANOSECOND = 100 };
#define NOTICEABLE (10 * VP_MILLISECOND)

struct row {
    const struct vp_perf_counter *counter;
    const char *status, *reason; /* reason: NULL if there is a value */
    struct vp_count count;
    double value, ratio;
    const char *ratio_unit; /* NULL: no ratio */
};

static struct row make_row(const struct vp_counted_event *counting, struct vp_count count)
{
    static const char *const statuses[] = {"ok", "unsupported", "lies", "denied"};
    const struct vp_perf_counter *counter = &counting->counter;
    struct row row = {counter, statuses[counting->proof.verdict], .count = count};
    bool sees_all = !counter->exclude_user && !counter->exclude_kernel && counter->side == VP_BOTH_SIDES;
    bool of_task = counting->events.count > 0 && counting->events.at[0].cpu == VP_NO_CPU;
    if (counting->proof.verdict != VP_EVENT_WORKS) {
        row.reason = counting->proof.fault;
    } else if (count.running == 0 && count.enabled > 0) {
        row.status = "not_counted";
        row.reason = "it never got one of the PMU's counters";
    } else if (vp_perf_counter_is_on_core(counter) &&
               count.value / MOST_PER_NANOSECOND > count.running + NOTICEABLE) {
        row.status = "lies";
        row.reason = "the PMU counted more than any CPU can do";
    } else if (counter->class < VP_COUNTS_ON_CORE && sees_all && of_task && count.running > NOTICEABLE &&
               count.value == 0) {
        row.status = "lies";
        row.reason = "the PMU's counter stood still while the program ran";
    }
    row.value = (double)count.value * counter->scale;
    if (count.running > 0 && count.running < count.enabled)
        row.value *= (double)count.enabled / (double)count.running;
    return row;
}

/* The generic event of that name, in the same modes. */
static bool is_event(const struct row *row, const char *name, const struct row *like)
{
    struct vp_perf_counter wanted;
    struct vp_err err;
    const struct vp_perf_counter *own = row->counter, *other = like->counter;
    return !row->reason && vp_perf_counter_parse(name, &wanted, &err) &&
           own->variants[0].type == wanted.variants[0].type &&
           own->variants[0].config[0] == wanted.variants[0].config[0] &&
           own->exclude_user == other->exclude_user && own->exclude_kernel == other->exclude_kernel &&
           own->side == other->side;
}

static void find_ratio(struct row *row, const struct row *rows, size_t count, uint64_t elapsed)
{
    static const struct {
        const char *event, *per, *unit;
        double factor;
    } ratios[] = {
        {"cycles", "task-clock", "GHz", 1},
        {"instructions", "cycles", "instructions a cycle", 1},
        {"branch-misses", "branches", "% of branches", 100},
        {"cache-misses", "cache-references", "% of cache references", 100},
        {"L1-dcache-load-misses", "L1-dcache-loads", "% of L1 loads", 100},
        {"LLC-load-misses", "LLC-loads", "% of last-level loads", 100},
        {"dTLB-load-misses", "dTLB-loads", "% of dTLB loads", 100},
        {"stalled-cycles-frontend", "cycles", "% of cycles", 100},
        {"stalled-cycles-backend", "cycles", "% of cycles", 100},
    };
    bool is_time = row->counter->class == VP_COUNTS_TIME;
    row->ratio = row->value / (is_time ? (double)elapsed : vp_seconds(elapsed));
    row->ratio_unit = row->reason || elapsed == 0 ? NULL : is_time ? "CPUs used" : "a second";
    for (size_t i = 0; vp_perf_counter_is_on_core(row->counter) && i < VP_COUNT(ratios); i++) {
        for (size_t j = is_event(row, ratios[i].event, row) ? 0 : count; j < count; j++) {
            if (rows[j].value > 0 && is_event(&rows[j], ratios[i].per, row)) {
                row->ratio = ratios[i].factor * row->value / rows[j].value;
                row->ratio_unit = ratios[i].unit;
            }
        }
    }
}

static double running_share(const struct row *row)
{
    return row->count.running < row->count.enabled ? (double)row->count.running / (double)row->count.enabled
                                                   : 1;
}

static void print_row(FILE *out, const struct row *row)
{
    const struct vp_perf_counter *counter = row->counter;
    VP_FREED char *name = vp_text_printable(counter->name);
    if (row->reason) {
        fprintf(out, "%16s %-6s  %-24s <%s>: %s\n", "-", "", name, row->status, row->reason);
        return;
    }
    if (counter->class == VP_COUNTS_TIME)
        fprintf(out, "%16.2f %-6s", row->value / VP_MILLISECOND, "ms");
    else
        fprintf(out, "%16.*f %-6s", counter->scale == 1 ? 0 : 2, row->value, counter->unit);
    fprintf(out, "  %-24s", name);
    if (row->ratio_unit)
        fprintf(out, " %.*f%s%s", row->ratio < 100 ? 2 : 0, row->ratio, *row->ratio_unit == '%' ? "" : " ",
                row->ratio_unit);
    if (running_share(row) < 0.995)
        fprintf(out, "  (scaled from %.0f%% of the time)", 100 * running_share(row));
    fputc('\n', out);
}

static json_t *row_json(const struct row *row, uint32_t cpu)
{
    const struct vp_perf_counter *counter = row->counter;
    VP_FREED char *name = vp_text_printable(counter->name);
    json_t *value = row->reason           ? json_null()
                    : counter->scale == 1 ? json_integer((json_int_t)VP_MIN(row->value, 9e18))
                                          : json_real(row->value);
    json_t *object = json_pack("{ss ss so* ss}", "name", name, "status", row->status, "value", value, "unit",
                               counter->class == VP_COUNTS_TIME ? "ns" : counter->unit);
    if (cpu != VP_NO_CPU)
        json_object_set_new(object, "cpu", json_integer(cpu));
    if (row->reason)
        json_object_set_new(object, "reason", json_string(row->reason));
    else
        json_object_set_new(object, "running", json_real(running_share(row)));
    if (row->ratio_unit)
        json_object_set_new(object, "ratio",
                            json_pack("{sf ss}", "value", row->ratio, "unit", row->ratio_unit));
    return object;
}

static void read_rows(struct vp_stat *stat, size_t place, uint64_t elapsed, struct row *rows)
{
    for (size_t i = 0; i < stat->events.count; i++) {
        struct vp_count now = vp_counted_event_read(stat->events.at[i], stat->cpus.at[place]);
        struct vp_count *before = &stat->before[place * stat->events.count + i];
        rows[i] = make_row(stat->events.at[i],
                           (struct vp_count){now.value - before->value, now.enabled - before->enabled,
                                             now.running - before->running});
        *before = now;
    }
    for (size_t i = 0; i < stat->events.count; i++)
        find_ratio(&rows[i], rows, stat->events.count, elapsed);
}

void vp_stat_print(struct vp_stat *stat, uint64_t elapsed)
{
    if (!stat->before)
        stat->before = vp_alloc(stat->cpus.count * stat->events.count, sizeof *stat->before);
    VP_FREED struct row *rows = vp_alloc(stat->events.count, sizeof *rows);
    json_t *list = json_array();
    for (size_t place = 0; place < stat->cpus.count; place++) {
        read_rows(stat, place, elapsed - stat->printed, rows);
        for (size_t i = 0; stat->json && i < stat->events.count; i++)
            json_array_append_new(list, row_json(&rows[i], stat->cpus.at[place]));
        for (size_t i = 0; !stat->json && i < stat->events.count; i++) {
            if (stat->by_interval)
                fprintf(stat->out, "%9.3f ", vp_seconds(elapsed));
            if (stat->cpus.at[place] != VP_NO_CPU)
                fprintf(stat->out, "CPU%-4u", stat->cpus.at[place]);
            print_row(stat->out, &rows[i]);
        }
    }
    json_t *root = json_pack("{sf sf so}", "time", vp_seconds(elapsed), "seconds",
                             vp_seconds(elapsed - stat->printed), "events", list);
    if (stat->json) {
        json_dumpf(root, stat->out, JSON_REAL_PRECISION(9) | (stat->by_interval ? 0 : JSON_INDENT(2)));
        fputc('\n', stat->out);
    } else if (!stat->by_interval) {
        fprintf(stat->out, "%16.3f %-6s  elapsed\n", vp_seconds(elapsed), "s");
    }
    json_decref(root);
    fflush(stat->out);
    stat->printed = elapsed;
}

void vp_stat_free(struct vp_stat *stat)
{
    VP_EACH (counting, &stat->events) {
        vp_counted_event_close(*counting);
        free(*counting);
    }
    vp_vec_free(&stat->events);
    vp_vec_free(&stat->cpus);
    free(stat->before);
}
