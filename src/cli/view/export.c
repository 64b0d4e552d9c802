#include "view/export/export.h"

#include <unistd.h>

#include "cli/files/convert.h"
#include "cli/view/page.h"
#include "view/export/otlp.h"

struct format {
    const char *name;
    void (*write)(FILE *out, const struct vp_selection *selection); /* NULL for the page */
    bool in_order, not_for_terminals;
};

static const struct format formats[] = {
    {"html", .not_for_terminals = true},
    {"folded", .write = vp_export_folded},
    {"pprof", vp_export_pprof, .not_for_terminals = true},
    {"otlp", vp_export_otlp, .not_for_terminals = true},
    {"speedscope", vp_export_speedscope, .in_order = true},
    {"firefox", vp_export_firefox, .in_order = true},
};

struct settings {
    struct vp_input input;
    const char *format_name, *output;
    const struct format *format;
};

#define AT(field) offsetof(struct settings, field)

static const struct vp_option options[] = {
    {.kind = VP_OPTION_GROUP, .offset = AT(input), .group = vp_input_options},
    {"format", 'f', VP_OPTION_TEXT, AT(format_name), "NAME",
     .help = "html, folded, pprof, otlp, speedscope or firefox"},
    {"output", 'o', VP_OPTION_TEXT, AT(output), "FILE", .help = "where to write (default: standard output)"},
    {.kind = VP_OPTION_GROUP, .offset = AT(input), .group = vp_filter_options, .help = VP_FILTER_HEADING},
    {0},
};

static bool find_format(struct settings *settings, struct vp_err *err)
{
    if (!settings->format_name)
        return vp_fail(err, VP_E_USAGE, "add --format html, folded, pprof, otlp, speedscope or firefox",
                       "export needs a format");
    const char *names[VP_COUNT(formats)];
    for (size_t i = 0; i < VP_COUNT(formats); i++) {
        names[i] = formats[i].name;
        if (strcmp(settings->format_name, names[i]) != 0)
            continue;
        settings->format = &formats[i];
        settings->input.filter.all_events = settings->input.saves_native = !formats[i].write;
        bool to_file = settings->output && strcmp(settings->output, "-") != 0;
        return !formats[i].not_for_terminals || to_file || !isatty(STDOUT_FILENO) ||
               vp_fail(err, VP_E_USAGE, "name a file with -o", "%s is not for a terminal", names[i]);
    }
    vp_err_unknown(err, "format", settings->format_name, names, VP_COUNT(names));
    return false;
}

static void write_export(FILE *out, const void *context)
{
    const struct settings *settings = context;
    const struct vp_input *input = &settings->input;
    if (settings->format->write)
        settings->format->write(out, &input->selection);
    else
        vp_write_page_of(
            out, NULL, input,
            (struct vp_page){.title = *input->profile.command ? input->profile.command : "profile"});
}

static int run(char **arguments)
{
    struct settings settings = {0};
    struct vp_err err;
    bool ok = vp_parse_options(&vp_command_export, arguments, &settings, NULL, &err) &&
              find_format(&settings, &err) && vp_input_open(&settings.input, &err);
    if (ok) {
        vp_input_explain_if_empty(&settings.input);
        if (settings.format->in_order)
            vp_profile_sort_by_time(&settings.input.profile);
        ok = vp_write_view(settings.output, settings.format->not_for_terminals, &settings.input.path, 1,
                           write_export, &settings, &err);
    }
    vp_input_free(&settings.input);
    return ok ? VP_EXIT_OK : vp_print_error(&err);
}

const struct vp_command vp_command_export = {
    .name = "export",
    .summary = "write a flame graph page, or a profile in another tool's format",
    .usage = "[-i FILE] --format html|folded|pprof|otlp|speedscope|firefox [FILTER]... [-o OUT]",
    .examples = "  virtprof export --format html -o flame.html\n"
                "  virtprof export --format pprof -o cpu.pb.gz && go tool pprof -top cpu.pb.gz\n"
                "  virtprof export --format folded --machine web -o web.folded\n",
    .options = options,
    .run = run,
};
