/* opannotate: source files and disassembly, with samples in the margin. */
#include <fcntl.h>
#include <inttypes.h>

#include "base/file.h"
#include "base/text.h"
#include "compat/oprofile/report.h"
#include "query/listing.h"

enum { MAX_SOURCE = 64 << 20 };
enum { INCLUDE_FILE = OP_OPTION_HELP + 1, EXCLUDE_FILE, OBJDUMP_PARAMS };

struct annotation {
    struct op_options options;
    struct op_model model;
    bool source, assembly;
    const char *output, *objdump_params, *command_line;
    op_words search_dirs, base_dirs, included, excluded;
};

/* Samples on a line, or a function that starts there. */
struct mark {
    const char *file;
    uint32_t line;
    const uint64_t *counts;
    const struct op_symbol *function;
};

static void print_counts(FILE *out, const struct op_model *model, const uint64_t *counts,
                         const char *after_each)
{
    for (size_t i = 0; i < model->classes.count; i++) {
        if (counts && op_sum(model, counts) > 0)
            fprintf(out, "%6" PRIu64 " %s%s", counts[i], op_percent(counts[i], model->classes.at[i].total),
                    after_each);
        else
            fprintf(out, "%14s%s", "", after_each);
    }
}

static void print_total(FILE *out, const struct op_model *model, const struct op_symbol *function)
{
    fprintf(out, " /* %s total: ", function->name);
    print_counts(out, model, function->counts, " ");
    fputs("*/", out);
}

static void print_introduction(FILE *out, const struct annotation *annotation)
{
    fprintf(out, "/* \n * Command line: %s\n * \n", annotation->command_line);
    op_print_header(out, &annotation->model, " * ");
    fputs(" */\n", out);
}

/* Tabs stay, so that it is still laid out as it was. */
static void print_text(FILE *out, char *text)
{
    for (char *rest = text, *part; (part = strsep(&rest, "\t"));) {
        VP_FREED char *safe = vp_text_printable(part);
        fprintf(out, "%s%s", safe, rest ? "\t" : "");
    }
}

static void print_source(FILE *out, const struct op_model *model, char *text, const struct mark *mark,
                         const struct mark *end)
{
    VP_FREED uint64_t *counts = vp_alloc(model->classes.count, sizeof *counts);
    VP_FREED char *name = vp_text_printable(mark->file);
    for (const struct mark *each = mark; each < end; each++)
        for (size_t i = 0; !each->function && i < model->classes.count; i++)
            counts[i] += each->counts[i];
    fprintf(out, "/* \n * Total samples for file : \"%s\"\n * \n * ", name);
    print_counts(out, model, counts, " ");
    fputs("\n */\n\n\n", out);
    uint32_t number = 0;
    for (char *rest = text, *line; (line = vp_next_line(&rest));) {
        const struct mark *first = mark;
        memset(counts, 0, model->classes.count * sizeof *counts);
        for (number++; mark < end && mark->line <= number; mark++)
            for (size_t i = 0; !mark->function && i < model->classes.count; i++)
                counts[i] += mark->counts[i];
        print_counts(out, model, counts, " ");
        fputc(':', out);
        print_text(out, line);
        for (; first < mark; first++)
            if (first->function)
                print_total(out, model, first->function);
        fputc('\n', out);
    }
}

static struct vp_source_search source_search(const struct annotation *annotation)
{
    return (struct vp_source_search){&annotation->model.samples.search, annotation->search_dirs.at,
                                     annotation->search_dirs.count};
}

static char *read_source(const struct annotation *annotation, const char *path)
{
    const struct vp_profile *profile = &annotation->model.samples.profile;
    struct vp_source_search search = source_search(annotation);
    static const char *const lacks[] = {
        [VP_SOURCE_ABSENT] = "unable to open for reading",
        [VP_SOURCE_CHANGED] =
            "source file has changed since it was sampled (give its folder to -d to use it)",
        [VP_SOURCE_WITHHELD] =
            "source file is private or behind another user's symlink (give its folder to -d to use it)",
        [VP_SOURCE_OF_GUEST] = "source file is in a guest (give a copy of its folder to -d)",
    };
    enum vp_source_lack lack;
    struct stat status;
    VP_CLOSED int fd =
        vp_source_open(&search, path, profile->start_realtime ? profile->start_realtime : UINT64_MAX,
                       op_path_is_from_guest(&annotation->model, path), &lack);
    if (fd < 0 || fstat(fd, &status) != 0) {
        op_say("opannotate (warning): %s: %s", lacks[lack], path);
        return NULL;
    }
    struct vp_bytes bytes = vp_bytes_of_fd(fd, (uint64_t)status.st_size);
    return (char *)vp_bytes_copy(&bytes, 0, bytes.size, MAX_SOURCE);
}

static bool write_file(const struct annotation *annotation, char *text, const struct mark *first,
                       const struct mark *end)
{
    VP_FREED char *path = vp_format("%s/%s", annotation->output, first->file);
    struct stat source, copy;
    if (stat(first->file, &source) == 0 && stat(path, &copy) == 0 && source.st_dev == copy.st_dev &&
        source.st_ino == copy.st_ino)
        return !op_error("%s would replace the source file itself; give another --output-dir", path);
    if (strstr(path + strlen(annotation->output), "/../"))
        return !op_error("%s lies outside the output directory", path);
    struct vp_output output;
    struct vp_err err;
    if (!op_open_in_tree(&output, path, 0666, &err))
        return !op_print_error(&err);
    print_source(vp_output_stream(&output), &annotation->model, text, first, end);
    print_introduction(vp_output_stream(&output), annotation);
    return vp_output_close(&output, &err) || !op_print_error(&err);
}

static int compare_marks(const void *left, const void *right)
{
    const struct mark *a = left, *b = right;
    return a->file != b->file ? strcmp(a->file, b->file) : VP_COMPARE(a->line, b->line);
}

static int annotate_sources(const struct annotation *annotation)
{
    const struct op_model *model = &annotation->model;
    VP_FREED VP_VEC(struct mark) marks = {0};
    VP_EACH (each, &model->symbols) {
        const struct op_symbol *symbol = *each;
        if (symbol->file && op_reaches(model, symbol->counts, annotation->options.threshold))
            vp_vec_push(&marks, (struct mark){symbol->file, symbol->line, symbol->counts, symbol});
        VP_EACH (place, &symbol->addresses)
            if (model->lines[place->frame].file &&
                op_reaches(model, symbol->counts, annotation->options.threshold))
                vp_vec_push(&marks, (struct mark){model->lines[place->frame].file,
                                                  model->lines[place->frame].number, place->counts, NULL});
    }
    if (marks.count == 0)
        return op_error(
            "no debug information available for any binary selected; build it with -g, or use --assembly");
    vp_vec_sort(&marks, compare_marks);
    if (!annotation->output)
        print_introduction(stdout, annotation);
    bool fine = true;
    for (const struct mark *first = marks.at, *end = first; fine && first < marks.at + marks.count;
         first = end) {
        while (end < marks.at + marks.count && end->file == first->file)
            end++;
        bool wanted = (!annotation->included.count || op_matches(&annotation->included, first->file)) &&
                      !op_matches(&annotation->excluded, first->file);
        VP_FREED char *text = wanted ? read_source(annotation, first->file) : NULL;
        if (text && annotation->output)
            fine = write_file(annotation, text, first, end);
        else if (text)
            print_source(stdout, model, text, first, end);
    }
    return !fine;
}

static void print_listing(const struct annotation *annotation, const struct op_symbol *symbol,
                          const struct vp_listing *listing, uint64_t start)
{
    const struct op_model *model = &annotation->model;
    VP_FREED uint64_t *counts = vp_alloc(model->classes.count, sizeof *counts);
    print_counts(stdout, model, NULL, " ");
    puts(":");
    printf("%016" PRIx64 " <%s>:", listing->address, symbol->name);
    print_total(stdout, model, symbol);
    putchar('\n');
    size_t next = 0;
    VP_EACH (instruction, &listing->instructions) {
        bool new_line = instruction->line && (instruction == listing->instructions.at ||
                                              instruction[-1].line != instruction->line);
        if (annotation->source && new_line && listing->lines.at[instruction->line - 1].text) {
            print_counts(stdout, model, NULL, " ");
            printf(":%s\n", listing->lines.at[instruction->line - 1].text);
        }
        uint64_t end = instruction + 1 < listing->instructions.at + listing->instructions.count
                           ? instruction[1].offset
                           : UINT64_MAX;
        memset(counts, 0, model->classes.count * sizeof *counts);
        for (; next < symbol->addresses.count && symbol->addresses.at[next].address - start < end; next++)
            for (size_t i = 0; i < model->classes.count; i++)
                counts[i] += symbol->addresses.at[next].counts[i];
        print_counts(stdout, model, counts, " ");
        printf(":%8" PRIx64 ":\t%s\n", listing->address + instruction->offset, instruction->text);
    }
}

static int annotate_assembly(struct annotation *annotation)
{
    struct op_model *model = &annotation->model;
    struct vp_listing_options options = {
        source_search(annotation), annotation->objdump_params && strstr(annotation->objdump_params, "intel")};
    size_t shown = 0;
    print_introduction(stdout, annotation);
    VP_EACH (each, &model->symbols) {
        const struct op_symbol *symbol = *each;
        const struct vp_frame *frame = &model->samples.profile.frames.at[symbol->frame];
        if (!op_reaches(model, symbol->counts, annotation->options.threshold))
            continue;
        struct vp_hot_function function = {.frame = symbol->frame,
                                           .pid = vp_ends_with(symbol->image, ".jo")
                                                      ? (uint32_t)strtoul(symbol->image, NULL, 10)
                                                      : VP_NO_TASK};
        VP_SCOPED(vp_listing_free) struct vp_listing listing = {0};
        struct vp_err err;
        /* As in OProfile, all of an image's unnamed code is one symbol, which no one listing covers. */
        if ((frame->symbol || vp_fail(&err, VP_E_GONE, "install its debug file, or see virtprof annotate",
                                      "with no symbol, its code has no known start")) &&
            vp_listing_build(&listing, &model->samples.labels, &function, &options, &err)) {
            print_listing(annotation, symbol, &listing, frame->address - frame->symbol_offset);
            shown++;
        } else {
            op_say("opannotate (warning): %s is left out: %s", symbol->name, err.cause);
        }
    }
    return shown > 0 ? 0 : op_error("no selected function could be disassembled");
}

static int parse(struct annotation *annotation, int argc, char **argv)
{
    static const struct option known[] = {OP_SHARED_OPTIONS,
                                          OP_SYMBOL_OPTIONS,
                                          {"source", 0, 0, 's'},
                                          {"assembly", 0, 0, 'a'},
                                          {"output-dir", 1, 0, 'o'},
                                          {"search-dirs", 1, 0, 'd'},
                                          {"base-dirs", 1, 0, 'b'},
                                          {"include-file", 1, 0, INCLUDE_FILE},
                                          {"exclude-file", 1, 0, EXCLUDE_FILE},
                                          {"objdump-params", 1, 0, OBJDUMP_PARAMS},
                                          {0}};
    int status = -1;
    for (int letter;
         status < 0 && (letter = op_next_option(
                            argc, argv, OP_SHARED_LETTERS OP_SYMBOL_LETTERS "sao:d:b:", known)) != -1;) {
        op_words *list = letter == 'd'            ? &annotation->search_dirs
                         : letter == 'b'          ? &annotation->base_dirs
                         : letter == INCLUDE_FILE ? &annotation->included
                         : letter == EXCLUDE_FILE ? &annotation->excluded
                                                  : NULL;
        if (list)
            op_split(list, optarg);
        else if (letter == 's' || letter == 'a')
            *(letter == 's' ? &annotation->source : &annotation->assembly) = true;
        else if (letter == 'o' || letter == OBJDUMP_PARAMS)
            *(letter == 'o' ? &annotation->output : &annotation->objdump_params) = optarg;
        else
            status = op_take_option(&annotation->options, letter);
    }
    if (status >= 0)
        return status;
    if (!annotation->source && !annotation->assembly)
        return op_error("you must specify at least --source or --assembly");
    if (annotation->assembly ? annotation->output || annotation->included.count || annotation->excluded.count
                             : annotation->objdump_params != NULL)
        return op_error("--output-dir, --include-file and --exclude-file are incompatible with --assembly, "
                        "which --objdump-params needs");
    if (annotation->base_dirs.count && !annotation->search_dirs.count)
        return op_error(
            "--base-dirs is useless unless you specify an alternative source location with --search-dirs");
    return op_take_specification(&annotation->options, argv + optind, false);
}

int op_annotate_main(int argc, char **argv)
{
    static struct annotation annotation = {.command_line = "opannotate"};
    for (int i = 1; i < argc; i++) {
        VP_FREED char *word = vp_text_printable(argv[i]);
        annotation.command_line = op_keep("%s %s", annotation.command_line, word);
    }
    int status = parse(&annotation, argc, argv);
    if (status >= 0)
        return status;
    struct vp_err err;
    annotation.options.merge |= annotation.options.exclude_dependent ? 0 : OP_MERGE_LIB;
    if (!op_model_build(&annotation.model, &annotation.options, &annotation.options.specs[0],
                        (struct op_wishes){0}, &err))
        return op_print_error(&err);
    op_model_locate(&annotation.model, !annotation.assembly);
    op_sort_symbols(&annotation.model, &(struct op_layout){0});
    return annotation.assembly ? annotate_assembly(&annotation) : annotate_sources(&annotation);
}
