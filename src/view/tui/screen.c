#include "view/tui/screen.h"

#include "base/clock.h"
#include "base/text.h"
#include "query/wall_time.h"

struct filler {
    struct vp_screen *screen;
    struct vp_labels *labels;
    const struct vp_filter *filter;
    bool by_total;
};

static const char *kept(struct vp_intern *strings, const char *text)
{
    return text ? vp_intern_string(strings, text) : NULL;
}

static struct vp_subject kept_subject(struct vp_intern *strings, const struct vp_subject *subject)
{
    return (struct vp_subject){kept(strings, subject->machine), kept(strings, subject->process),
                               kept(strings, subject->image), kept(strings, subject->symbol)};
}

struct vp_screen *vp_screen_new(enum vp_screen_kind kind, const char *title, const struct vp_subject *subject)
{
    struct vp_screen *screen = vp_new(struct vp_screen);
    screen->kind = kind;
    screen->title = kept(&screen->strings, title);
    screen->subject = kept_subject(&screen->strings, subject);
    return screen;
}

static bool fits(const char *wanted, const char *label)
{
    return !wanted || strcmp(wanted, label) == 0;
}

struct vp_selection vp_select_subject(struct vp_labels *labels, const struct vp_filter *filter,
                                      const struct vp_subject *subject)
{
    const struct vp_profile *profile = labels->profile;
    struct vp_selection selection = vp_select(labels, filter);
    for (uint32_t i = 0; i < profile->contexts.count; i++) {
        const struct vp_context *context = &profile->contexts.at[i];
        selection.contexts[i] &= fits(subject->machine, profile->machines.at[context->machine].name) &&
                                 fits(subject->process, profile->tasks.at[context->task].process);
    }
    for (uint32_t i = 0; subject->symbol && i < profile->frames.count; i++)
        selection.frames[i] = fits(subject->symbol, vp_frame_label(labels, i, VP_KEY_SYMBOL)) &&
                              fits(subject->image, vp_frame_label(labels, i, VP_KEY_IMAGE));
    return selection;
}

static void measure_loads(const struct filler *filler)
{
    const struct vp_profile *profile = filler->labels->profile;
    VP_SCOPED(vp_selection_free) struct vp_selection selection = vp_select(filler->labels, filler->filter);
    struct vp_load *loads = vp_alloc(profile->machines.count, sizeof *loads);
    VP_EACH (sample, &profile->samples) {
        const struct vp_context *context = &profile->contexts.at[sample->context];
        if (vp_selected(&selection, sample)) {
            double worth = vp_sample_worth(profile, sample);
            loads[context->machine].samples += worth;
            loads[context->machine].by_mode[context->mode < VP_MODE_COUNT ? context->mode : VP_MODE_KERNEL] +=
                worth;
        }
    }
    uint64_t from = VP_MAX(profile->start, selection.from), to = VP_MIN(profile->end, selection.to);
    VP_FREED const struct vp_series **first = vp_first_series(profile, selection.contexts);
    for (size_t i = 0; i < profile->machines.count; i++) {
        double each = loads[i].seconds_per_sample = vp_seconds_per_sample(first[i]);
        double available = vp_seconds(to > from ? to - from : 0) * profile->machines.at[i].cpus;
        loads[i].capacity = VP_MAX(loads[i].samples, each > 0 ? available / each : 0);
    }
    free(filler->screen->loads);
    filler->screen->loads = loads;
}

static bool mentions(const char *label, const char *filter)
{
    return label && strcasestr(label, filter);
}

static void add_row(const struct filler *filler, struct vp_screen_row row)
{
    struct vp_screen *screen = filler->screen;
    const struct vp_profile *profile = filler->labels->profile;
    const struct vp_subject *about = &row.subject;
    bool overview = screen->kind == VP_SCREEN_OVERVIEW;
    if (row.kind > VP_ROW_MACHINE && !mentions(row.text, screen->filter) &&
        !mentions(about->image, screen->filter) &&
        !(overview && (mentions(about->process, screen->filter) || mentions(about->machine, screen->filter))))
        return;
    while (about->machine && row.machine + 1 < profile->machines.count &&
           !fits(about->machine, profile->machines.at[row.machine].name))
        row.machine++;
    /* By time, for machines are sampled at different rates. */
    double each = about->machine ? screen->loads[row.machine].seconds_per_sample : 0;
    row.rank = (filler->by_total ? row.total : row.self) * (each > 0 ? each : 1);
    vp_vec_push(&screen->rows, row);
}

static void add_heading(const struct filler *filler, const char *text)
{
    add_row(filler, (struct vp_screen_row){VP_ROW_HEADING, .text = text});
}

static int compare_ranks(const void *left, const void *right)
{
    const struct vp_screen_row *a = left, *b = right;
    if (a->rank != b->rank)
        return VP_COMPARE(b->rank, a->rank);
    return a->total != b->total ? VP_COMPARE(b->total, a->total) : strcmp(a->text, b->text);
}

static struct vp_table table_of(const struct filler *filler, bool processes, bool functions,
                                enum vp_relation relation)
{
    struct vp_table_spec spec = {{VP_KEY_MACHINE}, 1, relation, 0};
    if (processes)
        vp_spec_add(&spec, VP_KEY_PROCESS);
    if (functions) {
        vp_spec_add(&spec, VP_KEY_IMAGE);
        vp_spec_add(&spec, VP_KEY_SYMBOL);
    }
    VP_SCOPED(vp_selection_free)
    struct vp_selection selection =
        vp_select_subject(filler->labels, filler->filter, &filler->screen->subject);
    return vp_table_build(&selection, &spec);
}

static struct vp_subject subject_of(const struct vp_screen *screen, const char *const *labels)
{
    return (struct vp_subject){labels[VP_KEY_MACHINE],
                               labels[VP_KEY_PROCESS] ? labels[VP_KEY_PROCESS] : screen->subject.process,
                               labels[VP_KEY_IMAGE], labels[VP_KEY_SYMBOL]};
}

static void add_table(const struct filler *filler, bool processes, bool functions)
{
    struct vp_screen *screen = filler->screen;
    VP_SCOPED(vp_table_free) struct vp_table table = table_of(filler, processes, functions, VP_RELATION_NONE);
    size_t first = screen->rows.count;
    VP_EACH (row, &table.rows) {
        /* The bars show idleness. */
        if (screen->kind != VP_SCREEN_OVERVIEW || row->idle < row->total)
            add_row(filler, (struct vp_screen_row){functions ? VP_ROW_FUNCTION : VP_ROW_PROCESS,
                                                   row->labels[functions ? VP_KEY_SYMBOL : VP_KEY_PROCESS],
                                                   subject_of(screen, row->labels), .self = row->self,
                                                   .total = row->total});
    }
    if (screen->rows.count > first)
        qsort(screen->rows.at + first, screen->rows.count - first, sizeof *screen->rows.at, compare_ranks);
}

static void add_neighbours(const struct filler *filler, enum vp_relation relation)
{
    VP_SCOPED(vp_table_free) struct vp_table table = table_of(filler, false, true, relation);
    VP_EACH (row, &table.rows) {
        if (relation == VP_RELATION_CALLERS)
            add_row(filler, (struct vp_screen_row){VP_ROW_FUNCTION, row->labels[VP_KEY_SYMBOL],
                                                   subject_of(filler->screen, row->labels), .self = row->self,
                                                   .total = row->total});
        add_heading(filler, relation == VP_RELATION_CALLERS ? "Called by" : "Calls");
        VP_EACH (neighbour, &row->neighbours)
            add_row(filler, (struct vp_screen_row){VP_ROW_NEIGHBOUR, neighbour->labels[VP_KEY_SYMBOL],
                                                   subject_of(filler->screen, neighbour->labels),
                                                   .self = neighbour->worth, .total = neighbour->worth});
    }
}

/* Each part with its main cause, the largest first, so that a narrow window cuts off the least. */
static void add_account(const struct filler *filler, const struct vp_wall_time *time)
{
    VP_SCOPED(vp_buffer_free) struct vp_buffer text = {0};
    for (unsigned done = 0;;) {
        unsigned next = VP_WALL_PARTS;
        for (unsigned part = 0; part < VP_WALL_PARTS; part++)
            if (!(done >> part & 1) && time->percent[part] > (next < VP_WALL_PARTS ? time->percent[next] : 0))
                next = part;
        if (next == VP_WALL_PARTS)
            break;
        vp_buffer_printf(&text, "%s%.1f%% %s", done ? ", " : "", time->percent[next],
                         vp_wall_words[next].key);
        done |= 1u << next;
        VP_EACH (cause, &time->causes) {
            if (cause->part == next && 100 * cause->seconds >= time->total) {
                vp_buffer_printf(&text, " (%s)", cause->name);
                break;
            }
        }
    }
    add_row(filler, (struct vp_screen_row){VP_ROW_ACCOUNT,
                                           .text = kept(&filler->screen->strings, vp_buffer_text(&text))});
}

static void add_machines(const struct filler *filler)
{
    const struct vp_profile *profile = filler->labels->profile;
    VP_SCOPED(vp_selection_free) struct vp_selection selection = vp_select(filler->labels, filler->filter);
    VP_SCOPED(vp_wall_times_free)
    struct vp_wall_times times = vp_wall_times_build(profile, selection.from, selection.to);
    for (uint32_t i = 0; i < profile->machines.count; i++) {
        const char *name = profile->machines.at[i].name;
        add_row(filler, (struct vp_screen_row){VP_ROW_MACHINE, name, {.machine = name}, .machine = i});
        if (times.machines.at[i].total > 0)
            add_account(filler, &times.machines.at[i]);
    }
}

static void add_processes(const struct filler *filler)
{
    struct vp_screen *screen = filler->screen;
    add_heading(filler, "Processes");
    size_t first = screen->rows.count;
    add_row(filler, (struct vp_screen_row){VP_ROW_PROCESS, "all processes", .subject = screen->subject});
    if (screen->rows.count > first)
        screen->rows.at[first].self = screen->loads[screen->rows.at[first].machine].samples;
    add_table(filler, true, false);
}

static void add_text(const struct filler *filler)
{
    for (const char *line = filler->screen->text; *line;) {
        size_t length = strcspn(line, "\n");
        struct vp_intern *strings = &filler->screen->strings;
        add_row(filler,
                (struct vp_screen_row){
                    VP_ROW_TEXT, .text = vp_intern_at(strings, vp_intern(strings, line, length, NULL))});
        line += length + (line[length] != 0);
    }
}

static void add_rows(const struct filler *filler)
{
    switch (filler->screen->kind) {
    case VP_SCREEN_OVERVIEW:
        add_machines(filler);
        add_heading(filler, "Hottest functions");
        add_table(filler, true, true);
        break;
    case VP_SCREEN_PROCESSES:
        add_processes(filler);
        break;
    case VP_SCREEN_FUNCTIONS:
        add_heading(filler, "Functions");
        add_table(filler, false, true);
        break;
    case VP_SCREEN_FUNCTION:
        add_heading(filler, "Function");
        add_neighbours(filler, VP_RELATION_CALLERS);
        add_neighbours(filler, VP_RELATION_CALLEES);
        break;
    default:
        add_text(filler);
    }
}

void vp_screen_fill(struct vp_screen *screen, struct vp_labels *labels, const struct vp_filter *filter,
                    bool by_total)
{
    struct filler filler = {screen, labels, filter, by_total};
    bool follows =
        screen->cursor < screen->rows.count && screen->cursor > 1 && screen->kind != VP_SCREEN_TEXT;
    struct vp_screen_row was = follows ? screen->rows.at[screen->cursor] : (struct vp_screen_row){0};
    /* Names come and go in a long recording, so the old ones are let go. */
    VP_SCOPED(vp_intern_free) struct vp_intern old_strings = screen->strings;
    screen->strings = (struct vp_intern){0};
    screen->title = kept(&screen->strings, screen->title);
    screen->subject = kept_subject(&screen->strings, &screen->subject);
    was.subject = kept_subject(&screen->strings, &was.subject);
    screen->rows.count = 0;
    measure_loads(&filler);
    add_rows(&filler);
    VP_EACH (row, &screen->rows) {
        row->text = kept(&screen->strings, row->text);
        row->subject = kept_subject(&screen->strings, &row->subject);
        if (follows && row->kind == was.kind &&
            memcmp(&row->subject, &was.subject, sizeof was.subject) == 0) {
            screen->cursor = (size_t)(row - screen->rows.at);
            follows = false;
        }
    }
    vp_screen_move(screen, 0);
}

void vp_screen_move(struct vp_screen *screen, ptrdiff_t rows)
{
    ptrdiff_t count = (ptrdiff_t)screen->rows.count, step = rows < 0 ? -1 : 1;
    ptrdiff_t wanted = VP_MAX(0, VP_MIN((ptrdiff_t)screen->cursor + rows, count - 1));
    screen->cursor = 0;
    for (int attempt = 0; attempt < 2; attempt++, step = -step) {
        for (ptrdiff_t at = wanted; at >= 0 && at < count; at += step) {
            if (screen->rows.at[at].kind >= VP_ROW_MACHINE) {
                screen->cursor = (size_t)at;
                return;
            }
        }
    }
}

void vp_screen_free(struct vp_screen *screen)
{
    vp_vec_free(&screen->rows);
    vp_intern_free(&screen->strings);
    free(screen->loads);
    free(screen->text);
    free(screen);
}
