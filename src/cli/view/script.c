#include "cli/view/input.h"
#include "view/text/text.h"

static const struct vp_option options[] = {
    {.kind = VP_OPTION_GROUP, .group = vp_input_options},
    {.kind = VP_OPTION_GROUP, .group = vp_filter_options, .help = VP_FILTER_HEADING},
    {0},
};

static int run(char **arguments)
{
    VP_SCOPED(vp_input_free) struct vp_input input = {.filter.all_events = true};
    struct vp_err err;
    if (!vp_parse_options(&vp_command_script, arguments, &input, NULL, &err) || !vp_input_open(&input, &err))
        return vp_print_error(&err);
    vp_profile_sort_by_time(&input.profile);
    if (!vp_input_explain_if_empty(&input))
        vp_print_script(stdout, &input.selection);
    return VP_EXIT_OK;
}

const struct vp_command vp_command_script = {
    .name = "script",
    .summary = "print one sample after another, as perf script does",
    .usage = "[-i FILE] [FILTER]...",
    .examples = "  virtprof script | less\n"
                "  virtprof script --machine web --time 2,2.5\n",
    .options = options,
    .run = run,
};
