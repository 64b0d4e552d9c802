#include "query/archive.h"

#include "cli/view/input.h"
#include "store/output.h"

enum { MISSING_SHOWN = 10 };

struct settings {
    struct vp_input input;
    const char *output;
    vp_words source_folders;
    bool no_source;
};

#define AT(field) offsetof(struct settings, field)

static const struct vp_option options[] = {
    {.kind = VP_OPTION_GROUP, .offset = AT(input), .group = vp_input_options},
    {"output", 'o', VP_OPTION_TEXT, AT(output), "FILE",
     .help = "the tar file; an existing one is kept as FILE.old"},
    {"source", 0, VP_OPTION_LIST, AT(source_folders), "DIR",
     .help = "the source files that were built are here; may be repeated"},
    {"no-source", 0, VP_OPTION_FLAG, AT(no_source), .help = "leave source files out"},
    {0},
};

static bool archive(const struct settings *settings, struct vp_archive_totals *totals, struct vp_err *err)
{
    struct vp_source_search sources = {&settings->input.search, settings->source_folders.at,
                                       settings->source_folders.count};
    VP_SCOPED(vp_output_drop) struct vp_output output = {.fd = -1};
    struct vp_output_style style = {VP_PROFILE_STYLE, .whole = true};
    if (!vp_output_open(&output, settings->output, style, err) ||
        !vp_archive_write(output.fd, &settings->input.profile, &sources, !settings->no_source, totals, err) ||
        !vp_output_close(&output, err))
        return false;
    for (size_t i = 0; i < totals->missing.count && i < MISSING_SHOWN; i++)
        vp_say("left out: %s is not here, or has changed since it was recorded", totals->missing.at[i]->path);
    if (totals->missing.count > 0)
        vp_say("%zu files were left out; --symbols DIR says where else to look", totals->missing.count);
    vp_say("the profile, %zu binaries, %zu debug files and %zu source files, written to %s", totals->binaries,
           totals->debug_files, totals->sources, settings->output);
    return true;
}

static int run(char **arguments)
{
    struct settings settings = {.input.native = true};
    struct vp_archive_totals totals = {0};
    struct vp_err err;
    bool ok =
        vp_parse_options(&vp_command_archive, arguments, &settings, NULL, &err) &&
        (settings.output || vp_fail(&err, VP_E_USAGE, "add -o FILE.tar", "archive needs a file to write")) &&
        vp_input_open(&settings.input, &err) && archive(&settings, &totals, &err);
    vp_vec_free(&totals.missing);
    vp_vec_free(&settings.source_folders);
    vp_input_free(&settings.input);
    return ok ? VP_EXIT_OK : vp_print_error(&err);
}

const struct vp_command vp_command_archive = {
    .name = "archive",
    .summary = "bundle a profile with the binaries and source that annotate needs",
    .usage = "[-i FILE] -o OUT",
    .description = "OUT is a tar file. Every command reads it as it is, or gzipped.\n",
    .examples = "  virtprof archive -o slow.tar\n"
                "  virtprof annotate -i slow.tar parse_header\n",
    .options = options,
    .run = run,
};
