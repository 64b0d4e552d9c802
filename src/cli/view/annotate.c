#include "view/annotate/annotate.h"

#include "cli/files/convert.h"
#include "cli/view/input.h"

enum { DEFAULT_LIMIT = 3 };

struct settings {
    struct vp_input input;
    vp_words source_folders;
    struct vp_annotate_options options;
};

#define AT(field) offsetof(struct settings, field)

static const struct vp_option options[] = {
    {.kind = VP_OPTION_GROUP, .offset = AT(input), .group = vp_input_options},
    {"source", 0, VP_OPTION_LIST, AT(source_folders), "DIR",
     .help = "the source files that were built are here; may be repeated"},
    {"limit", 'n', VP_OPTION_NUMBER, AT(options.limit), "N",
     .help = "functions to show, hottest first (default 3; 0 is all)"},
    {"intel", 0, VP_OPTION_FLAG, AT(options.listing.intel), .help = "Intel's syntax, in place of AT&T's"},
    {"json", 0, VP_OPTION_FLAG, AT(options.json), .help = "print JSON"},
    {.kind = VP_OPTION_GROUP, .offset = AT(input), .group = vp_filter_options, .help = VP_FILTER_HEADING},
    {0},
};

static int annotate(struct settings *settings)
{
    struct vp_annotate_options *chosen = &settings->options;
    chosen->listing.sources = (struct vp_source_search){&settings->input.search, settings->source_folders.at,
                                                        settings->source_folders.count};
    chosen->colour = vp_wants_colour();
    chosen->refuse = vp_print_error;
    return !vp_input_explain_if_empty(&settings->input) &&
                   vp_annotate(stdout, &settings->input.selection, chosen) > 0
               ? VP_EXIT_OK
               : VP_EXIT_FAILURE;
}

static int run(char **arguments)
{
    struct settings settings = {.options.limit = DEFAULT_LIMIT};
    VP_FREED vp_words symbols = {0};
    struct vp_err err;
    bool ok =
        vp_parse_options_and_words(&vp_command_annotate, arguments, &settings, &symbols, &err) &&
        (!settings.input.inlines || vp_fail(&err, VP_E_USAGE, "name the function that it was inlined into",
                                            "annotate takes no --inline"));
    VP_EACH (symbol, &symbols)
        vp_vec_push(&settings.input.filter.patterns[VP_KEY_SYMBOL], *symbol);
    int status = ok && vp_input_open(&settings.input, &err) ? annotate(&settings) : vp_print_error(&err);
    vp_vec_free(&settings.source_folders);
    vp_input_free(&settings.input);
    return status;
}

const struct vp_command vp_command_annotate = {
    .name = "annotate",
    .summary = "show a function's samples by source line and instruction",
    .usage = "[-i FILE] [SYMBOL]... [FILTER]... [--json]",
    .description = "SYMBOL may be a glob. With none, the hottest functions are shown.\n",
    .examples = "  virtprof annotate parse_header\n"
                "  virtprof annotate --machine web 'tcp_*' --symbols ./web-debug --source ./linux\n",
    .options = options,
    .run = run,
};
