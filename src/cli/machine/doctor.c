#include <jansson.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/command.h"
#include "cli/guest_kinds.h"
#include "perfabi/checks.h"
#include "perfabi/platform.h"

static const char *const statuses[] = {"ok", "warn", "fail"};

static const struct vp_option options[] = {
    {"json", 0, VP_OPTION_FLAG, 0, .help = "print JSON"},
    {0},
};

static void check_guests(vp_findings *findings)
{
    VP_FREED vp_found_guests found = {0};
    vp_discover_guests(vp_guest_kinds, &found);
    VP_EACH (guest, &found) {
        bool readable = guest->problem.kind == VP_E_NONE;
        VP_FREED char *name = vp_format("guest:%s", guest->name);
        vp_vec_push(findings, vp_finding(name, readable ? VP_STATUS_OK : VP_STATUS_WARN,
                                         guest->problem.remedy, "%s:%s %s %.280s", guest->kind->name,
                                         guest->target, readable ? "is sampled by" : "cannot be sampled:",
                                         readable ? guest->method : guest->problem.cause));
    }
    if (found.count == 0)
        vp_vec_push(findings, vp_finding("guests", VP_STATUS_OK, "", "none is found%s",
                                         geteuid() == 0 ? "" : " among your own processes"));
}

static void print(const vp_findings *findings, bool json)
{
    json_t *list = json_array();
    VP_EACH (finding, findings) {
        VP_FREED char *name = vp_text_printable(finding->name);
        VP_FREED char *detail = vp_text_printable(finding->detail);
        json_array_append_new(list,
                              json_pack("{ss ss ss ss}", "name", name, "status", statuses[finding->status],
                                        "detail", detail, "remedy", finding->remedy));
        if (!json)
            printf("%-4s  %-16s %s\n", statuses[finding->status], name, detail);
        if (!json && *finding->remedy)
            printf("%23s-> %s\n", "", finding->remedy);
    }
    struct vp_platform platform = vp_platform();
    json_t *root =
        json_pack("{ss sb so}", "machine", platform.key, "container", platform.in_container, "checks", list);
    if (json && json_dumpf(root, stdout, JSON_INDENT(2)) == 0)
        putchar('\n');
    json_decref(root);
}

static int run(char **arguments)
{
    bool json = false, failed = false;
    struct vp_err err;
    if (!vp_parse_options(&vp_command_doctor, arguments, &json, NULL, &err))
        return vp_print_error(&err);
    VP_FREED vp_findings findings = {0};
    vp_check_machine(&findings);
    check_guests(&findings);
    print(&findings, json);
    VP_EACH (finding, &findings)
        failed |= finding->status == VP_STATUS_FAIL;
    return failed ? VP_EXIT_FAILURE : VP_EXIT_OK;
}

const struct vp_command vp_command_doctor = {
    .name = "doctor",
    .summary = "check what can be profiled here, and say how to mend the rest",
    .usage = "[--json]",
    .description =
        "It changes nothing. The exit status is 1 if a check fails, so that nothing can be recorded.\n",
    .examples = "  virtprof doctor\n"
                "  sudo virtprof doctor --json\n",
    .options = options,
    .run = run,
};
