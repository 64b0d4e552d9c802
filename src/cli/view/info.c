#include "cli/view/input.h"
#include "view/text/text.h"

struct settings {
    struct vp_input input;
    bool json;
};

static const struct vp_option options[] = {
    {.kind = VP_OPTION_GROUP, .offset = offsetof(struct settings, input), .group = vp_input_options},
    {"json", 0, VP_OPTION_FLAG, offsetof(struct settings, json), .help = "print JSON"},
    {0},
};

static int run(char **arguments)
{
    struct settings settings = {0};
    struct vp_err err;
    bool ok = vp_parse_options(&vp_command_info, arguments, &settings, NULL, &err) &&
              vp_input_open(&settings.input, &err);
    if (ok) {
        VP_SCOPED(vp_account_free) struct vp_account account = vp_account_build(&settings.input.profile);
        (settings.json ? vp_print_info_json : vp_print_info)(stdout, &settings.input.profile, &account);
    }
    vp_input_free(&settings.input);
    return ok ? VP_EXIT_OK : vp_print_error(&err);
}

const struct vp_command vp_command_info = {
    .name = "info",
    .summary = "show what was recorded, what is missing and why, and what it cost",
    .usage = "[-i FILE] [--json]",
    .examples = "  virtprof info\n"
                "  virtprof info -i night.data --json | jq .lost\n",
    .options = options,
    .run = run,
};
