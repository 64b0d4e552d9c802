#include "view/diff/diff.h"

#include "base/text.h"
#include "cli/files/convert.h"
#include "cli/view/page.h"
#include "query/naming.h"
#include "view/text/text.h"

enum { DEFAULT_LIMIT = 25 };

struct settings {
    struct vp_input inputs[2];
    const char *by, *output, *ranges[2];
    char *range_copies[2];
    bool json, html;
    uint64_t limit;
};

#define AT(field) offsetof(struct settings, field)

static const struct vp_option options[] = {
    {"by", 0, VP_OPTION_TEXT, AT(by), "function|stack", .help = "what makes a row (default function)"},
    {"limit", 'n', VP_OPTION_NUMBER, AT(limit), "N",
     .help = "rows of text for each machine (default 25; 0 is all)"},
    {"json", 0, VP_OPTION_FLAG, AT(json), .help = "print all rows as JSON"},
    {"html", 0, VP_OPTION_FLAG, AT(html), .help = "write a differential flame graph page"},
    {"output", 'o', VP_OPTION_TEXT, AT(output), "FILE", .help = "where to write (default: standard output)"},
    {"old", 0, VP_OPTION_TEXT, AT(ranges[VP_OLD]), "SINCE,UNTIL",
     .help = "that time of OLD, as in 01:00,02:00"},
    {"new", 0, VP_OPTION_TEXT, AT(ranges[VP_NEW]), "SINCE,UNTIL", .help = "that time of NEW, as in 10m,now"},
    {"native", 0, VP_OPTION_FLAG, AT(inputs[VP_OLD].native), .help = VP_NATIVE_HELP},
    {.kind = VP_OPTION_GROUP, .offset = AT(inputs[VP_OLD]), .group = vp_period_options},
    {"symbols", 0, VP_OPTION_LIST, AT(inputs[VP_OLD].symbol_folders), "DIR",
     .help = "look here too for binaries and debug files, by build id; may be repeated"},
    {.kind = VP_OPTION_GROUP,
     .offset = AT(inputs[VP_OLD]),
     .group = vp_filter_options,
     .help = VP_FILTER_HEADING},
    {0},
};

static bool check(const struct settings *settings, const vp_words *files, struct vp_err *err)
{
    static const char *const kinds[] = {"function", "stack"};
    if (files->count != 2 && !(files->count == 1 && (settings->ranges[VP_OLD] || settings->ranges[VP_NEW])))
        return vp_fail(err, VP_E_USAGE, "as in: virtprof diff virtprof.data.old virtprof.data",
                       "diff takes two profiles, or one with --old and --new");
    if (settings->json && settings->html)
        return vp_fail(err, VP_E_USAGE, "give one of them", "--json and --html exclude each other");
    if (strcmp(settings->by, kinds[0]) == 0 || strcmp(settings->by, kinds[1]) == 0)
        return true;
    vp_err_unknown(err, "--by", settings->by, kinds, VP_COUNT(kinds));
    return false;
}

/* The options were parsed into the first; each frees its own. */
static bool open_both(struct settings *settings, const vp_words *files, struct vp_err *err)
{
    struct vp_input *old = &settings->inputs[VP_OLD], *new = &settings->inputs[VP_NEW];
    new->native = old->native;
    new->saves_native = old->saves_native = settings->html;
    new->since = old->since;
    new->until = old->until;
    for (int side = VP_OLD; side <= VP_NEW; side++) {
        if (!settings->ranges[side])
            continue;
        char *until = settings->range_copies[side] = vp_strdup(settings->ranges[side]);
        settings->inputs[side].since = strsep(&until, ",");
        settings->inputs[side].until = until;
    }
    new->filter.time = old->filter.time;
    for (unsigned key = 0; key < VP_KEY_COUNT; key++)
        VP_EACH (pattern, &old->filter.patterns[key])
            vp_vec_push(&new->filter.patterns[key], *pattern);
    VP_EACH (folder, &old->symbol_folders)
        vp_vec_push(&new->symbol_folders, *folder);
    old->path = files->at[VP_OLD];
    new->path = files->at[files->count - 1];
    if (!vp_input_open(old, err) || !vp_input_open(new, err))
        return false;
    vp_profiles_pool_unpaired(&old->profile, &new->profile);
    return true;
}

static const char *event_of(const struct vp_input *input)
{
    VP_EACH (sample, &input->profile.samples)
        if (vp_selected(&input->selection, sample))
            return vp_context_label(input->selection.labels, sample->context, VP_KEY_EVENT);
    return NULL;
}

static void warn(const struct vp_input inputs[2])
{
    for (int side = VP_OLD; side <= VP_NEW; side++) {
        VP_SCOPED(vp_account_free) struct vp_account account = vp_account_build(&inputs[side].profile);
        vp_input_explain_if_empty(&inputs[side]);
        vp_print_ledger_warning(
            stderr, side == VP_OLD ? "warning: in the old profile, " : "warning: in the new profile, ",
            &inputs[side].profile, &account);
    }
    const char *old = event_of(&inputs[VP_OLD]), *new = event_of(&inputs[VP_NEW]);
    if (old && new &&strcmp(old, new) != 0)
        vp_say("the old profile samples %s and the new one %s; --event picks one that both have", old, new);
}

static void write_diff(FILE *out, const void *context)
{
    const struct settings *settings = context;
    const struct vp_input *old = &settings->inputs[VP_OLD], *new = &settings->inputs[VP_NEW];
    if (settings->html) {
        VP_FREED char *title = vp_format("%s → %s", old->path, new->path);
        vp_write_page_of(out, old, new, (struct vp_page){.title = title});
        return;
    }
    VP_SCOPED(vp_diff_free)
    struct vp_diff diff = vp_diff_build(&old->selection, &new->selection, strcmp(settings->by, "stack") == 0);
    if (settings->json)
        vp_print_diff_json(out, &diff);
    else
        vp_print_diff(out, &diff, settings->limit, out == stdout && vp_wants_colour());
}

static int run(char **arguments)
{
    struct settings settings = {.by = "function", .limit = DEFAULT_LIMIT};
    VP_FREED vp_words files = {0};
    struct vp_err err;
    bool ok = vp_parse_options_and_words(&vp_command_diff, arguments, &settings, &files, &err) &&
              check(&settings, &files, &err) && open_both(&settings, &files, &err);
    /* Nothing may fail once a file is replaced; on a terminal, warnings are seen best at the end. */
    if (ok && settings.output)
        warn(settings.inputs);
    ok = ok && vp_write_view(settings.output, false, files.at, files.count, write_diff, &settings, &err);
    if (ok && !settings.output) {
        fflush(stdout);
        warn(settings.inputs);
    }
    vp_input_free(&settings.inputs[VP_OLD]);
    vp_input_free(&settings.inputs[VP_NEW]);
    free(settings.range_copies[VP_OLD]);
    free(settings.range_copies[VP_NEW]);
    return ok ? VP_EXIT_OK : vp_print_error(&err);
}

const struct vp_command vp_command_diff = {
    .name = "diff",
    .summary = "show what changed between two profiles, and whether it exceeds noise",
    .usage = "OLD NEW [--by function|stack] [FILTER]... [--json | --html] [-o OUT]",
    .description =
        "Compares each machine's total, and the shares of its samples. For those, the recordings may differ\n"
        "in length and rate.\n",
    .examples = "  virtprof diff virtprof.data.old virtprof.data\n"
                "  virtprof diff before.data after.data --process nginx --html -o change.html\n"
                "  sudo virtprof diff /var/lib/virtprof --old 01:00,02:00 --new 02:00,03:00\n",
    .options = options,
    .run = run,
};
