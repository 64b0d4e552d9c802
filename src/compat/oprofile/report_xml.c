/* opreport's XML, as of schema 3.1. */
#include <inttypes.h>

#include "base/cpu.h"
#include "base/text.h"
#include "compat/oprofile/report.h"
#include "compat/oprofile/xml.h"
#include "query/listing.h"
#include "query/naming.h"

enum { MAX_CODE = 1 << 20 };

/* A symbol within one thread, or within all. */
struct leaf {
    uint32_t tgid, tid;
    const struct op_symbol *symbol;
};

enum level { PROCESS, THREAD, BINARY, MODULE, SYMBOL };

struct document {
    FILE *out;
    struct op_model *model;
    const struct op_layout *layout;
    bool by_thread;
    VP_VEC(uint32_t) first_alike; /* by class: the first with its event and CPU */
};

static bool same_event(const struct op_class *a, const struct op_class *b)
{
    return a->event == b->event && a->count == b->count && a->mask == b->mask;
}

static bool is_in(const struct op_class *class, const struct leaf *leaf)
{
    return !leaf || (class->tgid == leaf->tgid && class->tid == leaf->tid);
}

static size_t column_count(const struct document *document)
{
    size_t count = 0;
    for (size_t i = 0; i < document->first_alike.count; i++)
        count += document->first_alike.at[i] == i;
    return count;
}

static void add_counts(const struct document *document, uint64_t *sums, const uint64_t *counts,
                       const struct leaf *leaf)
{
    for (size_t i = 0; i < document->model->classes.count; i++)
        sums[document->first_alike.at[i]] += is_in(&document->model->classes.at[i], leaf) ? counts[i] : 0;
}

static void print_sums(const struct document *document, const uint64_t *sums)
{
    for (size_t i = 0, column = 0; i < document->model->classes.count;
         column += document->first_alike.at[i] == i, i++)
        if (sums[i])
            fprintf(document->out, "<count%s>\n%" PRIu64 "</count>\n",
                    column_count(document) > 1 ? op_keep(" class=\"c%zu\"", column) : "", sums[i]);
}

static void print_counts(const struct document *document, const uint64_t *counts, const struct leaf *leaf)
{
    VP_FREED uint64_t *sums = vp_alloc(document->model->classes.count, sizeof *sums);
    add_counts(document, sums, counts, leaf);
    print_sums(document, sums);
}

static void print_setup(struct document *document)
{
    const struct op_model *model = document->model;
    VP_FREED size_t *event_of = vp_alloc(model->classes.count, sizeof *event_of);
    size_t events = 0;
    fputs("<setup>\n", document->out);
    for (size_t i = 0; i < model->classes.count; i++) {
        const struct op_class *class = &model->classes.at[i];
        bool is_new = i == 0 || !same_event(class, class - 1);
        event_of[i] = (events += is_new) - 1;
        vp_vec_push(&document->first_alike,
                    is_new || class->cpu != class[-1].cpu ? (uint32_t)i : document->first_alike.at[i - 1]);
        document->by_thread |= class->tgid != OP_ALL;
        if (is_new && strcmp(class->event, OP_TIMER) == 0) {
            fputs("<timersetup rtcinterrupts=\"0\"/>\n", document->out);
        } else if (is_new) {
            fprintf(document->out, "<eventsetup id=\"%zu\"", event_of[i]);
            op_xml_attribute(document->out, "eventname", class->event);
            fprintf(document->out, " unitmask=\"%s\" setupcount=\"%" PRIu64 "\"/>\n",
                    class->mask == OP_ALL ? "all" : op_keep("%" PRIu32, class->mask), class->count);
        }
    }
    fputs("</setup>\n", document->out);
    if (column_count(document) == 1)
        return;
    fputs("<classes>\n", document->out);
    for (size_t i = 0, column = 0; i < model->classes.count; i++)
        if (document->first_alike.at[i] == i)
            fprintf(document->out, "<class name=\"c%zu\"%s event=\"%zu\"/>\n", column++,
                    model->classes.at[i].cpu == OP_ALL
                        ? ""
                        : op_keep(" cpu=\"%" PRIu32 "\"", model->classes.at[i].cpu),
                    event_of[i]);
    fputs("</classes>\n", document->out);
}

static int compare_at(const struct leaf *a, const struct leaf *b, enum level level)
{
    const struct op_symbol *first = a->symbol, *second = b->symbol;
    switch (level) {
    case PROCESS:
        return a->tgid != b->tgid ? VP_COMPARE(a->tgid, b->tgid)
                                  : strcmp(first->application, second->application);
    case THREAD:
        return VP_COMPARE(a->tid, b->tid);
    case BINARY:
        return strcmp(first->application, second->application);
    case MODULE: /* a binary's own symbols come before its modules */
        return strcmp(first->image == first->application ? "" : first->image,
                      second->image == second->application ? "" : second->image);
    default:
        return VP_COMPARE(first->number, second->number);
    }
}

static int compare_leaves(const void *left, const void *right)
{
    int order = 0;
    for (enum level level = PROCESS; !order && level <= SYMBOL; level++)
        order = compare_at(left, right, level);
    return order;
}

static void print_arcs(const struct document *document, const struct leaf *leaf, const op_arcs *arcs,
                       bool callees)
{
    fputs(callees ? "<callees>\n" : "<callers>\n", document->out);
    for (size_t i = 0; i < arcs->count + callees; i++) {
        bool own = i == arcs->count;
        fprintf(document->out, "<symbol idref=\"%" PRIu32 "\"%s>\n",
                (own ? leaf->symbol : arcs->at[i].other)->number, own ? " self=\"true\"" : "");
        print_counts(document, own ? leaf->symbol->counts : arcs->at[i].counts, leaf);
        fputs("</symbol>\n", document->out);
    }
    fputs(callees ? "</callees>\n" : "</callers>\n", document->out);
}

static void print_symbol(const struct document *document, const struct leaf *leaf)
{
    const struct op_symbol *symbol = leaf->symbol;
    fprintf(document->out, "<symbol idref=\"%" PRIu32 "\"", symbol->number);
    if (document->layout->details && symbol->addresses.count > 0)
        fprintf(document->out, " detaillo=\"0\" detailhi=\"%zu\"", symbol->addresses.count - 1);
    fputs(">\n", document->out);
    if (document->layout->callgraph) {
        print_arcs(document, leaf, &symbol->callers, false);
        print_arcs(document, leaf, &symbol->callees, true);
    }
    print_counts(document, symbol->counts, leaf);
    fputs("</symbol>\n", document->out);
}

static void print_level(const struct document *document, const struct leaf *first, const struct leaf *end,
                        enum level level) // NOLINT(misc-no-recursion)
{
    static const char *const names[] = {"process", "thread", "binary", "module"};
    for (const struct leaf *after = first; first < end; first = after) {
        VP_FREED uint64_t *sums = vp_alloc(document->model->classes.count, sizeof *sums);
        for (; after < end && compare_at(first, after, level) == 0; after++)
            add_counts(document, sums, after->symbol->counts, after);
        if (level >= SYMBOL) {
            print_symbol(document, first);
            continue;
        }
        bool shown =
            document->by_thread
                ? level != BINARY
                : level == BINARY || (level == MODULE && first->symbol->image != first->symbol->application);
        if (shown) {
            fprintf(document->out, "<%s%s", names[level],
                    level == PROCESS ? op_keep(" pid=\"%" PRIu32 "\"", first->tgid) : "");
            op_xml_attribute(document->out, level == THREAD ? "tid" : "name",
                             level == THREAD
                                 ? (first->tid == OP_ALL ? "all" : op_keep("%" PRIu32, first->tid))
                             : level == MODULE ? first->symbol->image
                                               : first->symbol->application);
            fputs(">\n", document->out);
            print_sums(document, sums);
        }
        print_level(document, first, after, level + 1);
        if (shown)
            fprintf(document->out, "</%s>\n", names[level]);
    }
}

static bool has_part_in(const struct op_symbol *symbol, size_t class)
{
    bool any = symbol->counts[class] > 0;
    VP_EACH (arc, &symbol->callees)
        any |= arc->counts[class] > 0;
    return any;
}

static void print_tree(const struct document *document)
{
    const struct op_model *model = document->model;
    VP_FREED VP_VEC(struct leaf) leaves = {0};
    VP_EACH (symbol, &model->symbols)
        for (size_t i = 0; i < model->classes.count; i++)
            if (has_part_in(*symbol, i) &&
                (document->layout->threshold == 0 ||
                 op_reaches(model, (*symbol)->counts, document->layout->threshold)))
                vp_vec_push(&leaves,
                            (struct leaf){model->classes.at[i].tgid, model->classes.at[i].tid, *symbol});
    vp_vec_sort(&leaves, compare_leaves);
    size_t kept = 0;
    VP_EACH (leaf, &leaves)
        if (kept == 0 || compare_leaves(leaf, &leaves.at[kept - 1]) != 0)
            leaves.at[kept++] = *leaf;
    if (kept > 0)
        print_level(document, leaves.at, leaves.at + kept, PROCESS);
}

static void print_place(FILE *out, const char *file, uint32_t line)
{
    if (!file)
        return;
    op_xml_attribute(out, "file", file);
    fprintf(out, " line=\"%" PRIu32 "\"", line);
}

/* Of the functions in files that are at hand; one file is open at a time. */
static void read_code(const struct op_model *model, struct vp_buffer *code)
{
    const struct vp_profile *profile = &model->samples.profile;
    VP_EACH (file, &profile->images) {
        struct vp_search search = vp_search_for(profile, &(*file)->image, &model->samples.search);
        struct vp_file_finder finder = {.open = vp_search_open, .context = &search};
        struct vp_object *object = NULL;
        VP_EACH (symbol, &model->symbols) {
            const struct vp_frame *frame = &profile->frames.at[(*symbol)->frame];
            if (frame->image != &(*file)->image || frame->image->kind != VP_IMAGE_FILE || !frame->symbol)
                continue;
            if (!object)
                object = vp_object_from_fd(
                    frame->image->path,
                    vp_open_recorded_file(profile, frame->image, &model->samples.search, &(uint64_t){0}),
                    &finder);
            struct vp_frame there = {0};
            vp_object_name(object, frame->address, &there);
            struct vp_buffer *own = &code[(*symbol)->number];
            if (there.symbol && there.symbol_size <= MAX_CODE &&
                vp_object_read(object, frame->address - there.symbol_offset,
                               vp_buffer_room(own, there.symbol_size), there.symbol_size))
                own->count = there.symbol_size;
        }
        vp_object_free(object);
    }
}

static void print_details(const struct document *document, const struct vp_buffer *code)
{
    FILE *out = document->out;
    fputs("<detailtable>\n", out);
    VP_EACH (each, &document->model->symbols) {
        const struct op_symbol *symbol = *each;
        fprintf(out, "<symboldetails id=\"%" PRIu32 "\">\n", symbol->number);
        VP_EACH (place, &symbol->addresses) {
            fprintf(out, "<detaildata id=\"%td\" vmaoffset=\"%" PRIx64 "\"", place - symbol->addresses.at,
                    place->address + symbol->to_vma - symbol->vma);
            print_place(out, document->model->lines[place->frame].file,
                        document->model->lines[place->frame].number);
            fputs(">\n", out);
            print_counts(document, place->counts, NULL);
            fputs("</detaildata>\n", out);
        }
        fputs("</symboldetails>\n", out);
    }
    fputs("</detailtable>\n<bytestable>\n", out);
    for (size_t i = 0; i < document->model->symbols.count; i++) {
        VP_FREED char *hex = vp_alloc(2 * code[i].count + 1, 1);
        vp_hex(hex, code[i].at, code[i].count);
        if (*hex)
            fprintf(out, "<bytes id=\"%zu\">\n%s</bytes>\n", i, hex);
    }
    fputs("</bytestable>\n", out);
}

static void print_tables(const struct document *document)
{
    const struct op_model *model = document->model;
    VP_FREED struct vp_buffer *code = vp_alloc(model->symbols.count, sizeof *code);
    if (document->layout->details)
        read_code(model, code);
    fputs("<symboltable>\n", document->out);
    VP_EACH (symbol, &model->symbols) {
        fprintf(document->out, "<symboldata id=\"%" PRIu32 "\"", (*symbol)->number);
        op_xml_attribute(document->out, "name", (*symbol)->name);
        print_place(document->out, (*symbol)->file, (*symbol)->line);
        if (code[(*symbol)->number].count)
            fprintf(document->out, " codelength=\"%zu\"", code[(*symbol)->number].count);
        fprintf(document->out, " startingaddr=\"%08" PRIx64 "\"/>\n", (*symbol)->vma);
    }
    fputs("</symboltable>\n", document->out);
    if (document->layout->details)
        print_details(document, code);
    for (size_t i = 0; i < model->symbols.count; i++)
        vp_buffer_free(&code[i]);
}

void op_print_xml(struct op_model *model, const struct op_layout *layout, const struct op_options *options)
{
    struct document document = {.out = layout->out, .model = model, .layout = layout};
    uint32_t cpus = 0;
    VP_EACH (symbol, &model->symbols)
        (*symbol)->number = (uint32_t)(symbol - model->symbols.at);
    VP_EACH (class, &model->classes)
        cpus = class->cpu == OP_ALL ? cpus : VP_MAX(cpus, class->cpu + 1);
    fputs("<?xml version=\"1.0\" ?>\n<profile schemaversion=\"3.1\"", layout->out);
    op_xml_attribute(layout->out, "cputype",
                     strcmp(model->classes.at[0].event, OP_TIMER) == 0 ? "timer" : vp_host_cpu.family);
    op_xml_attribute(layout->out, "processor", op_cpu_name());
    fprintf(layout->out, " mhz=\"%g\" title=\"opreport --xml\"%s>\n<options", op_cpu_megahertz(),
            cpus ? op_keep(" separatedcpus=\"%" PRIu32 "\"", cpus) : "");
    op_xml_attribute(layout->out, "session", vp_base_name(model->samples.sessions.at[0]));
    fprintf(layout->out, " debuginfo=\"%s\" details=\"%s\" excludedependent=\"%s\"/>\n",
            layout->debug_info ? "true" : "false", layout->details ? "true" : "false",
            options->exclude_dependent ? "true" : "false");
    print_setup(&document);
    print_tree(&document);
    print_tables(&document);
    fputs("</profile>\n", layout->out);
    vp_vec_free(&document.first_alike);
}
