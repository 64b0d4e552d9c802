/* The header, and the report by application and image. */
#include <inttypes.h>

#include "base/text.h"
#include "compat/oprofile/report.h"

const char *op_percent(uint64_t count, uint64_t total)
{
    static char text[32];
    double percent = total ? 100.0 * (double)count / (double)total : 0;
    snprintf(text, sizeof text,
             percent == 0          ? "%7.0f"
             : percent <= 0.001    ? "%7.1e"
             : percent >= 99.99995 ? "%7.3f"
                                   : "%7.4f",
             percent);
    return text;
}

static void print_event(FILE *out, const struct op_class *class, const char *prefix)
{
    const struct op_known_event *known = op_event_known(class->event);
    if (strcmp(class->event, OP_TIMER) == 0) {
        fprintf(out, "%sProfiling through timer interrupt\n", prefix);
        return;
    }
    const char *mask =
        class->mask == OP_ALL
            ? "(multiple flags)"
            : op_keep("0x%02" PRIx32 " (%s)", class->mask,
                      !class->mask || (known && known->mask == class->mask) ? "No unit mask" : "Unit mask");
    fprintf(out, "%sCounted %s events (%s) with a unit mask of %s count %" PRIu64 "\n", prefix, class->event,
            known ? known->description : class->event, mask, class->count);
}

void op_print_header(FILE *out, const struct op_model *model, const char *prefix)
{
    bool by_timer = strcmp(model->classes.at[0].event, OP_TIMER) == 0;
    fprintf(out, "%sCPU: %s, speed %g MHz (estimated)\n", prefix,
            by_timer ? "CPU with timer interrupt" : op_cpu_name(), op_cpu_megahertz());
    VP_EACH (class, &model->classes) {
        if (class == model->classes.at || model->axis == OP_BY_EVENT)
            print_event(out, class, prefix);
        if (model->axis == OP_BY_CPU)
            fprintf(out, "%sSamples on CPU %" PRIu32 "\n", prefix, class->cpu);
        else if (model->axis != OP_BY_EVENT)
            fprintf(out, "%sProcesses with a thread %sID of %" PRIu32 "\n", prefix,
                    model->axis == OP_BY_TGID ? "group " : "",
                    model->axis == OP_BY_TGID ? class->tgid : class->tid);
    }
}

/* Of an application if `image` is NULL. */
struct row {
    const char *application, *image;
    uint64_t *counts, *whole;
};

static const struct op_layout *sorting;

static int compare_rows(const void *left, const void *right)
{
    const struct row *a = left, *b = right;
    int direction = sorting->reverse ? -1 : 1;
    bool by_name = sorting->order_count > 0 && sorting->orders[0] != OP_SORT_SAMPLE;
    if (a->application != b->application)
        return direction * (a->whole[0] != b->whole[0] && !by_name
                                ? VP_COMPARE(b->whole[0], a->whole[0])
                                : VP_COMPARE(strcmp(a->application, b->application), 0));
    if (!a->image || !b->image)
        return VP_COMPARE(a->image != NULL, b->image != NULL);
    return direction * (a->counts[0] != b->counts[0] && !by_name ? VP_COMPARE(b->counts[0], a->counts[0])
                                                                 : VP_COMPARE(strcmp(a->image, b->image), 0));
}

static void print_titles(const struct op_model *model, const struct op_layout *layout, const char *indent)
{
    for (int line = 0; line < 3 && !layout->no_header; line++) {
        fputs(indent, layout->out);
        VP_EACH (class, &model->classes) {
            const char *title = model->axis == OP_BY_EVENT
                                    ? op_keep("%s:%" PRIu64, class->event, class->count)
                                : model->axis == OP_BY_CPU  ? op_keep("cpu:%" PRIu32, class->cpu)
                                : model->axis == OP_BY_TGID ? op_keep("tgid:%" PRIu32, class->tgid)
                                                            : op_keep("tid:%" PRIu32, class->tid);
            if (line == 0)
                fprintf(layout->out, strlen(title) > 17 ? "%.14s...|" : "%17s|", title);
            else
                fputs(line == 1 ? "  samples|      %|" : "------------------", layout->out);
        }
        fputc('\n', layout->out);
    }
}

static void print_row(const struct op_model *model, const struct op_layout *layout, const struct row *row)
{
    const char *name = row->image ? row->image : row->application;
    fputs(row->image ? "\t" : "", layout->out);
    for (size_t i = 0; i < model->classes.count; i++)
        fprintf(layout->out, "%9" PRIu64 " %s ", row->counts[i],
                op_percent(row->counts[i], row->image && !layout->global_percent
                                               ? row->whole[i]
                                               : model->classes.at[i].total));
    fprintf(layout->out, "%s\n", layout->long_names ? name : vp_base_name(name));
}

void op_print_summary(const struct op_model *model, const struct op_layout *layout)
{
    VP_FREED VP_VEC(struct row) rows = {0};
    VP_SCOPED(vp_intern_free) struct vp_intern keys = {0};
    VP_EACH (each, &model->symbols) {
        uint64_t *whole = NULL;
        for (int level = 0; level < 2; level++) {
            const char *key[] = {(*each)->application, level ? (*each)->image : NULL};
            bool added;
            uint32_t number = vp_intern(&keys, key, sizeof key, &added);
            if (added)
                vp_vec_push(&rows, (struct row){key[0], key[1],
                                                vp_alloc(model->classes.count, sizeof(uint64_t)), NULL});
            rows.at[number].whole = whole = level ? whole : rows.at[number].counts;
            for (size_t i = 0; i < model->classes.count; i++)
                rows.at[number].counts[i] += (*each)->counts[i];
        }
    }
    sorting = layout;
    vp_vec_sort(&rows, compare_rows);
    print_titles(model, layout, "");
    VP_EACH (row, &rows) {
        bool is_first = row->image && !row[-1].image,
             is_last = row + 1 == rows.at + rows.count || !row[1].image;
        if (!op_reaches(model, row->whole, layout->threshold) ||
            (is_first && is_last && row->image == row->application))
            continue;
        if (is_first)
            print_titles(model, layout, "\t");
        print_row(model, layout, row);
    }
    VP_EACH (row, &rows)
        free(row->counts);
}
