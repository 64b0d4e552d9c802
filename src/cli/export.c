#include <fcntl.h>

#include "base/file.h"
#include "cli/input.h"
#include "view/export/export.h"

struct format {
    const char *name;
    void (*write)(FILE *out, const struct vp_selection *selection); /* NULL: the name is reserved */
};

static const struct format formats[] = {
    {"folded", vp_export_folded}, {"pprof", NULL}, {"speedscope", NULL}, {"firefox", NULL}, {"html", NULL},
};

struct settings {
    struct vp_input input;
    const char *format, *output;
};

#define AT(field) offsetof(struct settings, field)

static const struct vp_option options[] = {
    {.kind = VP_OPTION_GROUP, .offset = AT(input), .group = vp_input_options},
    {"format", 'f', VP_OPTION_TEXT, AT(format), "NAME",
     .help = "folded: a line for each stack, for flame graphs"},
    {"output", 'o', VP_OPTION_TEXT, AT(output), "FILE", .help = "where to write (default: standard output)"},
    {.kind = VP_OPTION_GROUP, .offset = AT(input), .group = vp_filter_options, .help = VP_FILTER_HEADING},
    {0},
};

static bool find_format(const char *name, const struct format **out, struct vp_err *err)
{
    if (!name)
        return vp_fail(err, VP_E_USAGE, "add --format folded", "export needs a format");
    const char *names[VP_COUNT(formats)];
    for (size_t i = 0; i < VP_COUNT(formats); i++) {
        names[i] = formats[i].name;
        *out = &formats[i];
        if (strcmp(name, names[i]) == 0)
            return formats[i].write ||
                   vp_fail(err, VP_E_UNSUPPORTED, "use --format folded, or virtprof script",
                           "this release cannot export %s yet", name);
    }
    vp_err_unknown(err, "format", name, names, VP_COUNT(names));
    return false;
}

static bool is_the_input(const struct settings *settings)
{
    struct stat input, output;
    bool piped = strcmp(settings->input.path, "-") == 0;
    return (piped ? fstat(STDIN_FILENO, &input) : stat(settings->input.path, &input)) == 0 &&
           stat(settings->output, &output) == 0 && S_ISREG(input.st_mode) && input.st_dev == output.st_dev &&
           input.st_ino == output.st_ino;
}

static bool export(const struct settings *settings, const struct format *format, struct vp_err *err)
{
    vp_input_explain_if_empty(&settings->input);
    if (!settings->output || strcmp(settings->output, "-") == 0) {
        format->write(stdout, &settings->input.selection);
        return true;
    }
    if (is_the_input(settings))
        return vp_fail(err, VP_E_USAGE, "give -o another name", "%s is the profile itself", settings->output);
    /* As private as the profile, for it may hold kernel addresses too. */
    VP_CLOSED int fd = open(settings->output, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOCTTY, 0600);
    FILE *out = fd < 0 ? NULL : fdopen(fd, "w");
    if (!out)
        return vp_fail_errno(err, NULL, "cannot create %s", settings->output);
    vp_fd_move(&fd);
    format->write(out, &settings->input.selection);
    bool written = !ferror(out);
    return (fclose(out) == 0 && written) || vp_fail_errno(err, NULL, "cannot write %s", settings->output);
}

static int run(char **arguments)
{
    struct settings settings = {0};
    const struct format *format = NULL;
    struct vp_err err;
    bool ok = vp_parse_options(&vp_command_export, arguments, &settings, NULL, &err) &&
              find_format(settings.format, &format, &err) && vp_input_open(&settings.input, &err) &&
              export(&settings, format, &err);
    vp_input_free(&settings.input);
    return ok ? VP_EXIT_OK : vp_print_error(&err);
}

const struct vp_command vp_command_export = {
    .name = "export",
    .summary = "write a profile in another tool's format",
    .usage = "[-i FILE] --format folded [FILTER]... [-o OUT]",
    .examples = "  virtprof export --format folded | flamegraph.pl >flame.svg\n"
                "  virtprof export --format folded --machine web -o web.folded\n",
    .options = options,
    .run = run,
};
