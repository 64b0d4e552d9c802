#include "cli/files/convert.h"
#include "cli/view/browse.h"
#include "cli/view/input.h"
#include "view/text/text.h"

enum { DEFAULT_LIMIT = 25 };
static const char default_sort[] = "machine,process,image,symbol";

struct settings {
    struct vp_input input;
    const char *sort;
    bool callers, callees, exits, json, tui;
    uint64_t limit;
};

#define AT(field) offsetof(struct settings, field)

static const struct vp_option options[] = {
    {.kind = VP_OPTION_GROUP, .offset = AT(input), .group = vp_input_options},
    {"sort", 's', VP_OPTION_TEXT, AT(sort), "KEY,...",
     .help = "what makes a row (default machine,process,image,symbol)"},
    {"callers", 0, VP_OPTION_FLAG, AT(callers), .help = "under each row, what calls it"},
    {"callees", 0, VP_OPTION_FLAG, AT(callees), .help = "under each row, what it calls"},
    {"exits", 0, VP_OPTION_FLAG, AT(exits),
     .help = "why KVM guests leave for the host, and from which functions"},
    {"limit", 'n', VP_OPTION_NUMBER, AT(limit), "N",
     .help = "rows of text for each machine (default 25; 0 is all)"},
    {"tui", 0, VP_OPTION_FLAG, AT(tui), .help = "browse it in the terminal, as top does"},
    {"json", 0, VP_OPTION_FLAG, AT(json), .help = "print all rows as JSON"},
    {.kind = VP_OPTION_GROUP, .offset = AT(input), .group = vp_filter_options, .help = VP_FILTER_HEADING},
    {0},
};

static bool add_key(struct vp_table_spec *spec, const char *name, struct vp_err *err)
{
    for (unsigned key = 0; key < VP_KEY_COUNT; key++) {
        if (strcmp(name, vp_key_names[key]) == 0) {
            vp_spec_add(spec, key);
            /* Threads often share a name. */
            if (key == VP_KEY_THREAD)
                vp_spec_add(spec, VP_KEY_TID);
            return true;
        }
    }
    vp_err_unknown(err, "sort key", name, vp_key_names, VP_KEY_COUNT);
    return false;
}

static bool make_spec(const struct settings *settings, struct vp_table_spec *spec, struct vp_err *err)
{
    if (settings->tui && (settings->json || settings->exits || settings->callers || settings->callees ||
                          settings->sort != default_sort))
        return vp_fail(err, VP_E_USAGE, "press ? in it for its keys",
                       "--tui takes filters, but no other option of the layout");
    if (settings->callers && settings->callees)
        return vp_fail(err, VP_E_USAGE, "run report once for each",
                       "--callers and --callees exclude each other");
    spec->relation = settings->callers   ? VP_RELATION_CALLERS
                     : settings->callees ? VP_RELATION_CALLEES
                                         : VP_RELATION_NONE;
    VP_FREED char *keys = vp_strdup(settings->sort);
    char *rest = NULL;
    for (char *name = strtok_r(keys, ", ", &rest); name; name = strtok_r(NULL, ", ", &rest))
        if (!add_key(spec, name, err))
            return false;
    if (spec->key_count == 0)
        return add_key(spec, "", err);
    bool of_frame = false;
    for (size_t i = 0; i < spec->key_count; i++)
        of_frame |= vp_key_is_of_frame(spec->keys[i]);
    if (spec->relation && !of_frame)
        vp_spec_add(spec, VP_KEY_SYMBOL);
    return true;
}

static void print_caveats(FILE *out, const struct vp_profile *profile)
{
    VP_SCOPED(vp_account_free) struct vp_account account = vp_account_build(profile);
    vp_print_notes(out, "note: ", profile);
    vp_print_wanted(out, "wanted: ", profile, &account, false);
    vp_print_ledger_warning(out, "warning: ", profile, &account);
}

static bool has_event_columns(const struct settings *settings, const struct vp_table_spec *spec)
{
    return !vp_spec_has(spec, VP_KEY_EVENT) && !spec->relation && !settings->tui &&
           !vp_filter_names_event(&settings->input.filter);
}

static void print_report(const struct settings *settings, struct vp_table_spec spec)
{
    const struct vp_profile *profile = &settings->input.profile;
    bool empty = vp_input_explain_if_empty(&settings->input);
    if (has_event_columns(settings, &spec) && profile->counters.count > 1)
        spec.event_columns = VP_MIN(profile->counters.count, (size_t)VP_MAX_EVENT_COLUMNS);
    /* Machines are sampled at different rates, so their percentages are not to be mixed. */
    if (!settings->json && profile->machines.count > 1)
        vp_spec_add(&spec, VP_KEY_MACHINE);
    VP_SCOPED(vp_table_free) struct vp_table table = vp_table_build(&settings->input.selection, &spec);
    if (settings->json)
        vp_print_report_json(stdout, &settings->input.selection, &table);
    else if (!empty)
        vp_print_report(stdout, &settings->input.selection, &table,
                        (struct vp_report_style){settings->limit, vp_wants_colour()});
    if (!empty)
        print_caveats(settings->json ? stderr : stdout, profile);
}

static bool suits_exits(const struct settings *settings, struct vp_err *err)
{
    bool other = settings->callers || settings->callees || settings->sort != default_sort;
    for (unsigned key = 0; key < VP_KEY_COUNT; key++)
        other |= key != VP_KEY_MACHINE && settings->input.filter.patterns[key].count > 0;
    return !other || vp_fail(err, VP_E_USAGE,
                             "for the host's time under a function, use report --symbol NAME --callees",
                             "--exits has its own order, and takes no filter but --machine and --time");
}

static void print_exits(const struct settings *settings)
{
    const struct vp_input *input = &settings->input;
    VP_SCOPED(vp_exit_table_free)
    struct vp_exit_table table = vp_exit_table_build(&input->selection, &input->filter);
    if (settings->json)
        vp_print_exits_json(stdout, &input->profile, &table);
    else
        vp_print_exits(stdout, &input->profile, &table, settings->limit);
    if (input->profile.exits.count == 0)
        vp_say("the profile has no exits: they are counted for kvm: and libvirt: guests, without --no-exits "
               "and where BPF is to be "
               "had");
    else if (table.reasons.count == 0 && !vp_input_explain_if_empty(input))
        vp_say("no exit matches the filters");
    vp_print_notes(stderr, "note: ", &input->profile);
}

static bool browse(const struct vp_input *input, struct vp_err *err)
{
    return vp_browse((struct vp_tui_options){input->path, &input->filter, &input->search,
                                             .profile = &input->profile, .fd = -1},
                     err);
}

static int run(char **arguments)
{
    struct settings settings = {.sort = default_sort, .limit = DEFAULT_LIMIT};
    struct vp_table_spec spec = {0};
    struct vp_err err;
    bool ok = vp_parse_options(&vp_command_report, arguments, &settings, NULL, &err) &&
              make_spec(&settings, &spec, &err) && (!settings.exits || suits_exits(&settings, &err));
    settings.input.filter.all_events =
        vp_spec_has(&spec, VP_KEY_EVENT) || settings.exits || has_event_columns(&settings, &spec);
    ok = ok && vp_input_open(&settings.input, &err);
    if (ok && settings.tui && vp_can_browse())
        ok = vp_input_explain_if_empty(&settings.input) || browse(&settings.input, &err);
    else if (ok && settings.exits)
        print_exits(&settings);
    else if (ok)
        print_report(&settings, spec);
    vp_input_free(&settings.input);
    return ok ? VP_EXIT_OK : vp_print_error(&err);
}

const struct vp_command vp_command_report = {
    .name = "report",
    .summary = "show where the time went",
    .usage = "[-i FILE] [--sort KEY,...] [--callers | --callees | --exits] [FILTER]... [--json | --tui]",
    .description =
        "'self' counts the samples taken in a row's own code, 'total' those with it on their stack.\n"
        "Sort keys: machine, cgroup, process, pid, thread, tid, cpu, event, mode, image, symbol,\n"
        "line, address, data, wait.\n",
    .examples = "  virtprof report\n"
                "  virtprof report --sort process,mode\n"
                "  virtprof report --symbol malloc --callers\n"
                "  virtprof report --machine web --sort symbol,line --symbols ./web-binaries\n",
    .options = options,
    .run = run,
};
