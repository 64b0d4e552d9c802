/* The reports by symbol: plain, with details, with calls, and against an older profile. */
#include <inttypes.h>

#include "base/text.h"
#include "compat/oprofile/report.h"

#define RULE "-------------------------------------------------------------------------------\n"

struct table {
    const struct op_model *model;
    const struct op_layout *layout;
    int vma_digits;
    bool images, applications, is_diff;
    int padding; /* still to print after the last field */
    uint64_t *totals, *so_far;
};

struct row {
    const struct op_symbol *symbol;
    const char *indent, *suffix;
    const uint64_t *counts, *totals;
    const struct op_address *address; /* of a row of details */
    const struct op_model *old_model; /* in a diff; `counts` or `old` may then be NULL */
    const uint64_t *old;
};

static const struct op_layout *sorting;

static int compare_by(enum op_order order, const struct op_symbol *a, const struct op_symbol *b)
{
    switch (order) {
    case OP_SORT_SAMPLE:
        return VP_COMPARE(b->counts[0], a->counts[0]);
    case OP_SORT_IMAGE:
    case OP_SORT_APPLICATION: {
        const char *first = order == OP_SORT_IMAGE ? a->image : a->application,
                   *second = order == OP_SORT_IMAGE ? b->image : b->application;
        return sorting->long_names ? strcmp(first, second)
                                   : strcmp(vp_base_name(first), vp_base_name(second));
    }
    case OP_SORT_SYMBOL:
        return strcmp(a->name, b->name);
    case OP_SORT_DEBUG:
        return a->file != b->file ? strcmp(a->file ? a->file : "", b->file ? b->file : "")
                                  : VP_COMPARE(a->line, b->line);
    default:
        return VP_COMPARE(a->vma, b->vma);
    }
}

static int compare_symbols(const void *left, const void *right)
{
    int order = 0;
    for (size_t i = 0; !order && i < sorting->order_count + OP_ORDERS; i++)
        order = compare_by(i < sorting->order_count ? sorting->orders[i]
                                                    : (enum op_order)(i - sorting->order_count),
                           *(struct op_symbol *const *)left, *(struct op_symbol *const *)right);
    return sorting->reverse ? -order : order;
}

void op_sort_symbols(struct op_model *model, const struct op_layout *layout)
{
    sorting = layout;
    vp_vec_sort(&model->symbols, compare_symbols);
}

static void put(struct table *table, int width, const char *text)
{
    fprintf(table->layout->out, "%*s%s", table->padding, "", text);
    table->padding = VP_MAX(width - (int)strlen(text), 1);
}

static void put_number(struct table *table, int width, const char *format, int digits, uint64_t number)
{
    char text[32];
    snprintf(text, sizeof text, format, digits, number);
    put(table, width, text);
}

static void end_line(struct table *table, const char *suffix)
{
    fprintf(table->layout->out, "%s\n", suffix);
    table->padding = 0;
}

static void survey(struct table *table, const struct op_model *model)
{
    VP_EACH (each, &model->symbols) {
        const struct op_symbol *symbol = *each;
        table->images |= symbol->image != symbol->application;
        table->applications |= symbol->application != model->symbols.at[0]->application;
        bool wide = symbol->vma > UINT32_MAX ||
                    (symbol->addresses.count &&
                     symbol->addresses.at[symbol->addresses.count - 1].address + symbol->to_vma > UINT32_MAX);
        table->vma_digits = wide ? 16 : table->vma_digits;
    }
}

static void print_titles(struct table *table)
{
    const struct op_layout *layout = table->layout;
    if (layout->no_header)
        return;
    if (layout->addresses)
        put(table, 9, "vma");
    for (size_t i = 0; i < table->model->classes.count; i++) {
        put(table, 9, "samples");
        if (layout->accumulated)
            put(table, 14, "cum. samples");
        put(table, 9, "%");
        if (layout->accumulated)
            put(table, 11, "cum. %");
        if (table->is_diff)
            put(table, 10, "diff %");
    }
    if (layout->debug_info)
        put(table, 28, "linenr info");
    if (table->images)
        put(table, 25, "image name");
    if (table->applications)
        put(table, 25, "app name");
    put(table, 0, "symbol name");
    end_line(table, "");
}

static struct table open_table(const struct op_model *model, const struct op_model *old,
                               const struct op_layout *layout)
{
    size_t classes = model->classes.count;
    struct table table = {model, layout, 8, .is_diff = old != NULL,
                          .totals = vp_alloc(2 * classes, sizeof(uint64_t))};
    table.so_far = table.totals + classes;
    for (size_t i = 0; i < classes; i++)
        table.totals[i] = model->classes.at[i].total;
    survey(&table, model);
    if (old)
        survey(&table, old);
    print_titles(&table);
    return table;
}

static void put_change(struct table *table, const struct row *row, size_t class)
{
    double before = row->old ? (double)row->old[class] / (double)row->old_model->classes.at[class].total : 0;
    double after = row->counts ? (double)row->counts[class] / (double)row->totals[class] : 0,
           change = before > 0 ? 100 * (after - before) / before : 0;
    char text[32];
    snprintf(text, sizeof text,
             change == 0                                 ? "%7.0f"
             : change <= -99.99995 || change >= 99.99995 ? "%+.3f"
                                                         : "%+.4f",
             change);
    put(table, 10, !row->counts ? "---" : before == 0 && after > 0 ? "+++" : text);
}

static void put_counts(struct table *table, const struct row *row)
{
    bool adds_up = !*row->indent;
    for (size_t i = 0; i < table->model->classes.count; i++) {
        uint64_t count = row->counts ? row->counts[i] : 0;
        table->so_far[i] += adds_up ? count : 0;
        put_number(table, 9, "%*" PRIu64, 0, count);
        if (table->layout->accumulated)
            put_number(table, 14, "%*" PRIu64, 0, adds_up ? table->so_far[i] : count);
        put(table, 9, row->counts ? op_percent(count, row->totals[i]) : "---");
        if (table->layout->accumulated)
            put(table, 11, op_percent(adds_up ? table->so_far[i] : count, row->totals[i]));
        if (table->is_diff)
            put_change(table, row, i);
    }
}

/* Readers of the call graph split at spaces and colons, and allow them only in an anonymous region's name. */
static void put_path(struct table *table, int width, const char *path, const char *after)
{
    VP_FREED char *text = vp_text_printable(table->layout->long_names ? path : vp_base_name(path));
    for (char *at = text;
         table->layout->callgraph && !strstr(path, " (tgid:") && (at = strpbrk(at, *after ? " :" : " "));)
        *at = '_';
    VP_FREED char *whole = vp_format("%s%s", text, after);
    put(table, width, whole);
}

static void print_row(struct table *table, struct row row)
{
    const struct op_symbol *symbol = row.symbol;
    fputs(row.indent, table->layout->out);
    if (table->layout->addresses)
        put_number(table, 9, "%0*" PRIx64, table->vma_digits,
                   row.address ? row.address->address + symbol->to_vma : symbol->vma);
    put_counts(table, &row);
    if (table->layout->debug_info) {
        struct vp_profile_line line = row.address ? table->model->lines[row.address->frame]
                                                  : (struct vp_profile_line){symbol->file, symbol->line};
        VP_FREED char *number = vp_format(":%" PRIu32, line.number);
        line.file ? put_path(table, 28, line.file, number) : put(table, 28, "(no location information)");
    }
    if (!row.address && table->images)
        put_path(table, 25, symbol->image, "");
    if (!row.address && table->applications)
        put_path(table, 25, symbol->application, "");
    if (!row.address)
        put(table, 0, symbol->name);
    end_line(table, row.suffix ? row.suffix : "");
}

void op_print_symbols(const struct op_model *model, const struct op_layout *layout)
{
    struct table table = open_table(model, NULL, layout);
    VP_EACH (each, &model->symbols) {
        const struct op_symbol *symbol = *each;
        if (!op_reaches(model, symbol->counts, layout->threshold))
            continue;
        print_row(&table, (struct row){symbol, "", .counts = symbol->counts, .totals = table.totals});
        for (size_t i = 0; layout->details && i < symbol->addresses.count; i++)
            print_row(&table, (struct row){symbol, "  ", .counts = symbol->addresses.at[i].counts,
                                           .address = &symbol->addresses.at[i],
                                           .totals = layout->global_percent ? table.totals : symbol->counts});
    }
    free(table.totals);
}

static int compare_arcs(const void *left, const void *right)
{
    const struct op_arc *a = left, *b = right;
    return a->counts[0] != b->counts[0] ? VP_COMPARE(a->counts[0], b->counts[0])
                                        : strcmp(b->other->name, a->other->name);
}

/* Callers rise towards the symbol, and callees, with the symbol's own samples, fall away from it. */
static void print_arcs(struct table *table, struct op_symbol *symbol, bool callees)
{
    VP_FREED op_arcs arcs = {0};
    VP_EACH (arc, callees ? &symbol->callees : &symbol->callers)
        vp_vec_push(&arcs, *arc);
    if (callees)
        vp_vec_push(&arcs, (struct op_arc){symbol, .counts = symbol->counts});
    vp_vec_sort(&arcs, compare_arcs);
    VP_FREED uint64_t *totals = vp_alloc(table->model->classes.count, sizeof *totals);
    VP_EACH (arc, &arcs)
        for (size_t i = 0; i < table->model->classes.count; i++)
            totals[i] += arc->counts[i];
    for (size_t i = 0; i < arcs.count; i++) {
        const struct op_arc *arc = &arcs.at[callees ? arcs.count - 1 - i : i];
        print_row(table,
                  (struct row){arc->other, "  ", arc->counts == symbol->counts ? " [self]" : "", arc->counts,
                               .totals = table->layout->global_percent ? table->totals : totals});
    }
}

void op_print_callgraph(const struct op_model *model, const struct op_layout *layout)
{
    struct table table = open_table(model, NULL, layout);
    fputs(RULE, layout->out);
    VP_EACH (symbol, &model->symbols) {
        if (layout->threshold > 0 && !op_reaches(model, (*symbol)->counts, layout->threshold))
            continue;
        print_arcs(&table, *symbol, false);
        print_row(&table, (struct row){*symbol, "", .counts = (*symbol)->counts, .totals = table.totals});
        print_arcs(&table, *symbol, true);
        fputs(RULE, layout->out);
    }
    free(table.totals);
}

/* A rebuilt program may lie elsewhere, and have its functions elsewhere. */
static uint32_t identity_of(struct vp_intern *names, const struct op_symbol *symbol)
{
    VP_FREED char *key =
        vp_format("%s\n%s\n%s", vp_base_name(symbol->application), vp_base_name(symbol->image),
                  symbol->name == symbol->image ? "" : symbol->name);
    return vp_intern(names, key, strlen(key), NULL);
}

/* By identity; the first symbol of each stands for all. */
struct sums {
    uint64_t *counts;
    const struct op_symbol **first;
};

static struct sums add_up(struct vp_intern *names, const struct op_model *model, size_t room)
{
    size_t classes = model->classes.count;
    struct sums sums = {vp_alloc(room, classes * sizeof(uint64_t)),
                        vp_alloc(room, sizeof(struct op_symbol *))};
    VP_EACH (symbol, &model->symbols) {
        size_t identity = identity_of(names, *symbol);
        sums.first[identity] = sums.first[identity] ? sums.first[identity] : *symbol;
        for (size_t i = 0; i < classes; i++)
            sums.counts[identity * classes + i] += (*symbol)->counts[i];
    }
    return sums;
}

void op_print_diff(const struct op_model *old, const struct op_model *now, const struct op_layout *layout)
{
    struct table table = open_table(now, old, layout);
    VP_SCOPED(vp_intern_free) struct vp_intern names = {0};
    size_t room = old->symbols.count + now->symbols.count, classes = now->classes.count;
    struct sums after = add_up(&names, now, room), before = add_up(&names, old, room);
    for (size_t i = 0; i < names.keys.count; i++) {
        struct row row = {after.first[i] ? after.first[i] : before.first[i],
                          "",
                          .counts = after.first[i] ? after.counts + i * classes : NULL,
                          .totals = table.totals,
                          .old_model = old,
                          .old = before.first[i] ? before.counts + i * classes : NULL};
        if ((row.counts && op_reaches(now, row.counts, layout->threshold)) ||
            (row.old && op_reaches(old, row.old, layout->threshold)))
            print_row(&table, row);
    }
    free(after.counts), free(after.first), free(before.counts), free(before.first), free(table.totals);
}
