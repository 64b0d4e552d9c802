#include <jansson.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/command.h"
#include "cli/guest_kinds.h"

static const struct vp_option options[] = {
    {"json", 0, VP_OPTION_FLAG, 0, .help = "print JSON"},
    {0},
};

static void set_text(json_t *object, const char *key, const char *text)
{
    VP_FREED char *safe = vp_text_printable(text);
    json_object_set_new(object, key, json_string(safe));
}

static void print_json(const vp_found_guests *found)
{
    json_t *list = json_array();
    VP_EACH (guest, found) {
        bool readable = guest->problem.kind == VP_E_NONE;
        VP_FREED char *spec = vp_format("%s:%s", guest->kind->name, guest->target);
        json_t *object = json_object();
        set_text(object, "name", guest->name);
        set_text(object, "kind", guest->kind->name);
        set_text(object, "spec", spec);
        if (guest->pid)
            json_object_set_new(object, "pid", json_integer(guest->pid));
        json_object_set_new(object, "vcpus", json_integer(guest->vcpus));
        json_object_set_new(object, "readable", json_boolean(readable));
        set_text(object, readable ? "method" : "problem", readable ? guest->method : guest->problem.cause);
        if (!readable)
            set_text(object, "remedy", guest->problem.remedy);
        json_array_append_new(list, object);
    }
    json_t *root = json_pack("{so}", "guests", list);
    json_dumpf(root, stdout, JSON_INDENT(2));
    putchar('\n');
    json_decref(root);
}

static void print_table(const vp_found_guests *found)
{
    printf("%-20s %-14s %5s  %s\n", "name", "--guest", "vCPUs", "how it is sampled");
    VP_EACH (guest, found) {
        const struct vp_err *problem = &guest->problem;
        VP_FREED char *spec = vp_format("%s:%s", guest->kind->name, guest->target);
        VP_FREED char *how = problem->kind == VP_E_NONE
                                 ? vp_strdup(guest->method)
                                 : vp_format("not at all: %s%s%s", problem->cause,
                                             *problem->remedy ? "; " : "", problem->remedy);
        VP_FREED char *line = vp_format("%-20s %-14s %5u  %s", guest->name, spec, guest->vcpus, how);
        VP_FREED char *safe = vp_text_printable(line);
        puts(safe);
    }
}

static int run(char **arguments)
{
    bool json = false;
    struct vp_err err;
    if (!vp_parse_options(&vp_command_guests, arguments, &json, NULL, &err))
        return vp_print_error(&err);
    VP_FREED vp_found_guests found = {0};
    vp_discover_guests(vp_guest_kinds, &found);
    if (json)
        print_json(&found);
    else if (found.count > 0)
        print_table(&found);
    else
        vp_say("no guests found; %san emulated one is named by its QMP socket",
               geteuid() == 0 ? "" : "other users' guests need root, and ");
    return VP_EXIT_OK;
}

const struct vp_command vp_command_guests = {
    .name = "guests",
    .summary = "list the running guests, and how each can be sampled",
    .usage = "[--json]",
    .examples = "  sudo virtprof guests\n"
                "  sudo virtprof guests --json | jq -r '.guests[].spec'\n",
    .options = options,
    .run = run,
};
