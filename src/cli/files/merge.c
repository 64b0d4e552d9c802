#include <inttypes.h>
#include <sys/mman.h>

#include "base/file.h"
#include "base/text.h"
#include "cli/files/convert.h"
#include "cli/view/input.h"
#include "query/merge.h"

struct settings {
    const char *output;
};

static const struct vp_option options[] = {
    {"output", 'o', VP_OPTION_TEXT, offsetof(struct settings, output), "FILE",
     .help = "the joined profile; an existing one is kept as FILE.old"},
    {0},
};

struct part {
    struct vp_input input;
    char *name;
    bool chosen;
};

/* The file's name less its ending; where that says nothing, its folder's. */
static char *name_from_path(const char *path)
{
    const char *file = vp_base_name(path), *folder = file;
    if (file - path > 1 && (strcmp(file, "virtprof.data") == 0 || strcmp(file, "perf.data") == 0)) {
        for (folder--; folder > path && folder[-1] != '/';)
            folder--;
        if (*folder != '.' && *folder != '/')
            return vp_format("%.*s", (int)(file - folder - 1), folder);
    }
    const char *dot = strrchr(file, '.');
    return vp_format("%.*s", (int)(dot && dot > file ? (size_t)(dot - file) : strlen(file)), file);
}

static bool open_part(struct part *part, const char *word, struct vp_err *err)
{
    const char *equals = strchr(word, '=');
    part->chosen = equals && equals > word && access(word, F_OK) != 0;
    part->input.path = part->chosen ? equals + 1 : word;
    part->name = part->chosen ? vp_format("%.*s", (int)(equals - word), word) : name_from_path(word);
    part->input.native = true; /* views leave them out later */
    return vp_input_open(&part->input, err);
}

static bool join(const struct part *parts, size_t count, const char *output, struct vp_err *err)
{
    VP_CLOSED int memory = memfd_create("profile", MFD_CLOEXEC);
    if (memory < 0)
        return vp_fail_errno(err, NULL, "cannot merge");
    uint64_t earliest = UINT64_MAX, samples = 0;
    for (size_t i = 0; i < count; i++) {
        earliest = VP_MIN(earliest, parts[i].input.profile.start_realtime);
        samples += parts[i].input.profile.total;
    }
    VP_SCOPED(vp_merge_free)
    struct vp_merge merge = {vp_writer_new(memory, true), .command = "virtprof merge"};
    vp_merge_begin(&merge, earliest);
    bool ok = true;
    for (size_t i = 0; i < count && ok; i++)
        ok = vp_merge_add(&merge, &parts[i].input.profile, parts[i].name, parts[i].chosen, err);
    ok = ok && vp_merge_finish(&merge, err) && vp_save_profile(memory, output, err);
    vp_writer_free(merge.writer);
    if (ok)
        vp_say("%" PRIu64 " samples of %zu machines, written to %s", samples, merge.machines.keys.count,
               output);
    return ok;
}

static int run(char **arguments)
{
    struct settings settings = {0};
    VP_FREED vp_words files = {0};
    struct vp_err err;
    bool ok = vp_parse_options_and_words(&vp_command_merge, arguments, &settings, &files, &err) &&
              ((files.count > 0 && settings.output) ||
               vp_fail(&err, VP_E_USAGE, "as in: virtprof merge web.data db.data -o all.data",
                       "merge needs profiles and -o FILE"));
    VP_FREED struct part *parts = vp_alloc(files.count, sizeof *parts);
    for (size_t i = 0; i < files.count && ok; i++)
        ok = open_part(&parts[i], files.at[i], &err);
    ok = ok && join(parts, files.count, settings.output, &err);
    for (size_t i = 0; i < files.count; i++) {
        vp_input_free(&parts[i].input);
        free(parts[i].name);
    }
    return ok ? VP_EXIT_OK : vp_print_error(&err);
}

const struct vp_command vp_command_merge = {
    .name = "merge",
    .summary = "join the profiles of several hosts into one",
    .usage = "[NAME=]FILE... -o FILE",
    .description = "Each host is named after its file, or NAME. Files with the same NAME become one host.\n",
    .examples = "  virtprof merge rack1.data rack2.data -o fleet.data\n"
                "  virtprof merge ci=run1.data ci=run2.data -o runs.data\n",
    .options = options,
    .run = run,
};
