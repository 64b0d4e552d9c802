#include "view/annotate/annotate.h"

#include <inttypes.h>

#include "base/text.h"
#include "view/json.h"

enum { HOTTEST_LINES = 8, HOT_PERCENT = 5 };

struct printer {
    FILE *out;
    struct vp_labels *labels;
    const struct vp_listing *listing;
    bool colour;
};

static const char *machine_of(struct vp_labels *labels, const struct vp_hot_function *function)
{
    return labels->profile->machines.at[labels->profile->frames.at[function->frame].machine].name;
}

static const char *title_of(struct vp_labels *labels, const struct vp_hot_function *function)
{
    return vp_label(labels, function->pid == VP_NO_TASK ? "%s in %s on %s" : "%s in %s on %s, pid %" PRIu32,
                    vp_frame_label(labels, function->frame, VP_KEY_SYMBOL),
                    vp_frame_label(labels, function->frame, VP_KEY_IMAGE), machine_of(labels, function),
                    function->pid);
}

static void print_counts(const struct printer *printer, double self, double calls)
{
    double percent = self > 0 ? 100 * self / printer->listing->function->self : 0;
    bool hot = printer->colour && percent >= HOT_PERCENT;
    if (self > 0)
        fprintf(printer->out, "%s%6.2f%% %8" PRIu64 "%s", hot ? "\033[1;31m" : "", percent, vp_round(self),
                hot ? "\033[0m" : "");
    else
        fprintf(printer->out, "%16s", "");
    /* A precision of 0 prints nothing for 0. */
    fprintf(printer->out, " %8.0" PRIu64 "  ", vp_round(calls));
}

static void print_line(const struct printer *printer, const struct vp_source_line *line)
{
    fprintf(printer->out, "%s%s:%" PRIu32 "%s%s%s\n", printer->colour ? "\033[36m" : "",
            vp_base_name(line->file), line->number, line->text ? "  " : "", line->text ? line->text : "",
            printer->colour ? "\033[0m" : "");
}

static int compare_lines(const void *left, const void *right)
{
    const struct vp_source_line *a = left, *b = right;
    if (a->self != b->self)
        return VP_COMPARE(b->self, a->self);
    return a->calls != b->calls ? VP_COMPARE(b->calls, a->calls) : VP_COMPARE(a->number, b->number);
}

static void print_hottest_lines(const struct printer *printer)
{
    VP_FREED VP_VEC(struct vp_source_line) lines = {0};
    VP_EACH (line, &printer->listing->lines)
        if (line->self + line->calls > 0)
            vp_vec_push(&lines, *line);
    vp_vec_sort(&lines, compare_lines);
    for (size_t i = 0; i < lines.count && i < HOTTEST_LINES; i++) {
        fputs(i ? "" : "\n   self  samples in calls  hottest lines\n", printer->out);
        print_counts(printer, lines.at[i].self, lines.at[i].calls);
        print_line(printer, &lines.at[i]);
    }
}

static void print_source(const struct printer *printer)
{
    const struct vp_listing *listing = printer->listing;
    fputs("\n   self  samples in calls    line\n", printer->out);
    VP_EACH (line, &listing->lines) {
        if (line != listing->lines.at && line[-1].number + 1 != line->number && line->text)
            fputc('\n', printer->out);
        print_counts(printer, line->self, line->calls);
        if (line->number)
            fprintf(printer->out, "%6" PRIu32 "  %s\n", line->number, line->text ? line->text : "");
        else
            fputs("(no line)\n", printer->out);
    }
}

static void print_text(const struct printer *printer)
{
    const struct vp_listing *listing = printer->listing;
    FILE *out = printer->out;
    fprintf(out, "%s%s: %" PRIu64 " samples, and %" PRIu64 " in its calls%s\n",
            printer->colour ? "\033[1m" : "", title_of(printer->labels, listing->function),
            vp_round(listing->function->self), vp_round(listing->function->calls),
            printer->colour ? "\033[0m" : "");
    if (listing->instructions.count > 0)
        fprintf(out, "code at 0x%" PRIx64 ", from %s\n", listing->address, listing->origin);
    VP_EACH (warning, &listing->warnings)
        fprintf(out, "warning: %s\n", *warning);
    if (listing->instructions.count == 0) {
        print_source(printer);
        return;
    }
    print_hottest_lines(printer);
    fputs("\n   self  samples in calls  offset  instruction\n", out);
    VP_EACH (instruction, &listing->instructions) {
        if (instruction->line &&
            (instruction == listing->instructions.at || instruction[-1].line != instruction->line)) {
            print_counts(printer, 0, 0);
            print_line(printer, &listing->lines.at[instruction->line - 1]);
        } else if (!instruction->line && instruction != listing->instructions.at && instruction[-1].line) {
            print_counts(printer, 0, 0);
            fputs("(no line)\n", out);
        }
        print_counts(printer, instruction->self, instruction->calls);
        fprintf(out, "%6" PRIx64 ":  %s\n", instruction->offset, instruction->text);
    }
}

static void print_line_json(FILE *out, const struct vp_source_line *line)
{
    vp_json_text(out, ", \"file\": ", line->file);
    fprintf(out, ", \"line\": %" PRIu32, line->number);
}

static void print_json(const struct printer *printer)
{
    const struct vp_listing *listing = printer->listing;
    const struct vp_hot_function *function = listing->function;
    FILE *out = printer->out;
    vp_json_text(out, "\n {\"machine\": ", machine_of(printer->labels, function));
    vp_json_text(out, ", \"image\": ", vp_frame_label(printer->labels, function->frame, VP_KEY_IMAGE));
    vp_json_text(out, ", \"symbol\": ", vp_frame_label(printer->labels, function->frame, VP_KEY_SYMBOL));
    vp_json_text(out, ", \"origin\": ", listing->origin);
    fprintf(out,
            ", \"address\": \"0x%" PRIx64 "\", \"self\": %" PRIu64 ", \"calls\": %" PRIu64
            ",\n  \"warnings\": [",
            listing->address, vp_round(function->self), vp_round(function->calls));
    VP_EACH (warning, &listing->warnings)
        vp_json_text(out, warning == listing->warnings.at ? "" : ", ", *warning);
    fputs("],\n  \"lines\": [", out);
    VP_EACH (line, &listing->lines) {
        fprintf(out, "%s\n   {\"self\": %" PRIu64 ", \"calls\": %" PRIu64,
                line == listing->lines.at ? "" : ",", vp_round(line->self), vp_round(line->calls));
        print_line_json(out, line);
        if (line->text)
            vp_json_text(out, ", \"text\": ", line->text);
        fputc('}', out);
    }
    fputs("],\n  \"instructions\": [", out);
    VP_EACH (each, &listing->instructions) {
        fprintf(out, "%s\n   {\"offset\": %" PRIu64 ", \"self\": %" PRIu64 ", \"calls\": %" PRIu64,
                each == listing->instructions.at ? "" : ",", each->offset, vp_round(each->self),
                vp_round(each->calls));
        vp_json_text(out, ", \"text\": ", each->text);
        if (each->line)
            print_line_json(out, &listing->lines.at[each->line - 1]);
        fputc('}', out);
    }
    fputs("]}", out);
}

static void refuse(FILE *out, const char *title, struct vp_err *why,
                   const struct vp_annotate_options *options)
{
    vp_err_set(why, why->kind, why->remedy, "cannot annotate %.200s: %s", title, why->cause);
    VP_FREED char *cause = vp_text_printable(why->cause);
    fflush(out);
    if (options->refuse)
        options->refuse(why);
    else
        fprintf(out, "%s\n  %s\n", cause, why->remedy);
}

size_t vp_annotate(FILE *out, const struct vp_selection *selection, const struct vp_annotate_options *options)
{
    VP_SCOPED(vp_hot_functions_free) vp_hot_functions functions = vp_find_hot_functions(selection);
    size_t wanted =
               options->limit && options->limit < functions.count ? (size_t)options->limit : functions.count,
           shown = 0;
    fputs(options->json ? "{\"functions\": [" : "", out);
    for (size_t i = 0; i < wanted && !ferror(out); i++) {
        VP_SCOPED(vp_listing_free) struct vp_listing listing = {0};
        struct vp_err why;
        if (!vp_listing_build(&listing, selection->labels, &functions.at[i], &options->listing, &why)) {
            refuse(out, title_of(selection->labels, &functions.at[i]), &why, options);
            continue;
        }
        fputs(shown++ == 0 ? "" : options->json ? "," : "\n", out);
        (options->json ? print_json
                       : print_text)(&(struct printer){out, selection->labels, &listing, options->colour});
    }
    if (options->json)
        fprintf(out, "],\n \"matched\": %zu}\n", functions.count);
    else if (wanted < functions.count)
        fprintf(out, "\n... and %zu more functions with fewer samples; --limit 0 shows all\n",
                functions.count - wanted);
    return shown;
}
