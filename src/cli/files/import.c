#include <inttypes.h>

#include "base/file.h"
#include "cli/files/convert.h"
#include "cli/view/input.h"
#include "query/loader.h"
#include "store/collision.h"
#include "store/output.h"

struct settings {
    struct vp_input input;
    const char *output, *kallsyms, *guest_kallsyms;
};

#define AT(field) offsetof(struct settings, field)

static const struct vp_option options[] = {
    {"output", 'o', VP_OPTION_TEXT, AT(output), "FILE",
     .help = "the profile (default virtprof.data); an existing one is kept as FILE.old"},
    {"symbols", 0, VP_OPTION_LIST, AT(input.symbol_folders), "DIR",
     .help = "look here too for binaries and debug files, by build id or name; may be repeated"},
    {"kallsyms", 0, VP_OPTION_TEXT, AT(kallsyms), "FILE",
     .help = "/proc/kallsyms or System.map of the recorded kernel"},
    {"guest-kallsyms", 0, VP_OPTION_TEXT, AT(guest_kallsyms), "FILE",
     .help = "/proc/kallsyms of the guest in a recording of perf kvm"},
    {0},
};

static bool read_symbols(const char *path, char **text, struct vp_err *err)
{
    return !path || (*text = vp_read_text(path, 256 * VP_MIB)) ||
           vp_fail_errno(err, NULL, "cannot read %s", path);
}

static bool import_folder(struct settings *settings, const char *path, struct vp_err *err)
{
    VP_CLOSED int fd = vp_open_profile_folder(path, &settings->input.search, VP_ALL_TIME, err);
    struct vp_profile *profile = &settings->input.profile;
    if (fd < 0 || !vp_profile_read(profile, fd, err) || !vp_save_profile(fd, settings->output, err))
        return false;
    VP_EACH (note, &profile->notes)
        vp_say_import_note(note);
    vp_say("%" PRIu64 " samples, written to %s", profile->total, settings->output);
    return true;
}

static bool import(struct settings *settings, const char *path, struct vp_err *err)
{
    VP_FREED char *kallsyms = NULL;
    VP_FREED char *guest_kallsyms = NULL;
    vp_protect_input(path);
    vp_protect_input(settings->kallsyms);
    vp_protect_input(settings->guest_kallsyms);
    if (!vp_output_check(settings->output, true, err) || !read_symbols(settings->kallsyms, &kallsyms, err) ||
        !read_symbols(settings->guest_kallsyms, &guest_kallsyms, err) ||
        !vp_input_prepare_search(&settings->input, err))
        return false;
    if (vp_is_profile_folder(path))
        return import_folder(settings, path, err);
    VP_CLOSED int fd = vp_open_input(path, err);
    if (fd < 0)
        return vp_fail(err, err->kind, NULL, "%s", err->cause);
    VP_SCOPED(vp_feed_free) struct vp_feed feed = vp_feed_on(fd);
    vp_feed_unzip(&feed);
    struct vp_import_totals totals;
    struct vp_import_options import_options = {&settings->input.search, kallsyms, guest_kallsyms,
                                               vp_say_import_note};
    VP_CLOSED int memory = vp_import_to_memory(path, &feed, import_options, true, &totals, err);
    if (memory < 0 || !vp_save_profile(memory, settings->output, err))
        return false;
    vp_say("%" PRIu64 " samples, written to %s", totals.samples, settings->output);
    return true;
}

static int run(char **arguments)
{
    struct settings settings = {.output = "virtprof.data"};
    VP_FREED vp_words files = {0};
    struct vp_err err;
    bool ok = vp_parse_options_and_words(&vp_command_import, arguments, &settings, &files, &err) &&
              (files.count == 1 ||
               vp_fail(&err, VP_E_USAGE, "as in: virtprof import perf.data", "import takes one file")) &&
              import(&settings, files.at[0], &err);
    vp_input_free(&settings.input);
    return ok ? VP_EXIT_OK : vp_print_error(&err);
}

const struct vp_command vp_command_import = {
    .name = "import",
    .summary = "make a profile from a file of perf, OProfile, pprof or gperftools, or folded stacks",
    .usage = "FILE|DIR [-o FILE]",
    .description =
        "FILE may be gzipped, and - is standard input. The other commands read such files directly too;\n"
        "a profile is smaller, opens faster, and keeps its names when the binaries are gone.\n",
    .examples = "  virtprof import perf.data\n"
                "  perf record -o - --call-graph dwarf make | virtprof import - -o make.data\n"
                "  perf script | virtprof import -\n"
                "  virtprof import cpu.pb.gz -o go.data\n",
    .options = options,
    .run = run,
};
