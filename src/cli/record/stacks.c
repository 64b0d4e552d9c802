/* It makes a profile in memory, with one sample of each task, and shows that. */
#include <signal.h>
#include <sys/mman.h>

#include "base/file.h"
#include "cli/record/options.h"
#include "cli/view/input.h"
#include "query/dispatch.h"
#include "view/text/text.h"

#define STATES "RSDITtP"

struct settings {
    struct vp_record_settings record;
    struct vp_input input;
    const char *states;
    bool json;
};

#define AT(field) offsetof(struct settings, field)

static const struct vp_option options[] = {
    {"guest", 0, VP_OPTION_LIST, AT(record.guest_specs), "SPEC",
     .help = "a guest, or dump:FILE; may be repeated"},
    {"all-guests", 0, VP_OPTION_FLAG, AT(record.plan.all_guests),
     .help = "every guest that 'virtprof guests' lists"},
    {"host-pid", 'p', VP_OPTION_LIST, AT(record.pid_lists), "PID,...",
     .help = "these processes of the host, with their children"},
    {"state", 0, VP_OPTION_TEXT, AT(states), "LETTERS",
     .help = "only the tasks in these states, as in D or RD"},
    {"json", 0, VP_OPTION_FLAG, AT(json), .help = "print each task as JSON"},
    {"no-bpf", 0, VP_OPTION_FLAG, AT(record.plan.no_bpf), .help = "load no BPF program"},
    {"no-hold", 0, VP_OPTION_FLAG, AT(record.plan.no_hold),
     .help = "never hold or kick a vCPU that runs in hardware"},
    {"symbols", 0, VP_OPTION_LIST, AT(input.symbol_folders), "DIR",
     .help = "look here too for binaries and debug files"},
    {"inline", 0, VP_OPTION_FLAG, AT(input.inlines), .help = "show inlined functions as frames, from DWARF"},
    {"native", 0, VP_OPTION_FLAG, AT(input.native), .help = VP_NATIVE_HELP},
    {.kind = VP_OPTION_GROUP, .offset = AT(input), .group = vp_filter_options, .help = VP_FILTER_HEADING},
    {0},
};

/* t is a state of its own; the other letters may be typed in either case. */
static bool has_state(const char *states, unsigned state)
{
    return strchr(states, (int)state) ||
           (state != 'T' && state >= 'A' && state <= 'Z' && strchr(states, (int)state - 'A' + 'a'));
}

static bool parse(struct settings *settings, char **arguments, struct vp_err *err)
{
    struct vp_record_settings *record = &settings->record;
    if (!vp_parse_options(&vp_command_stacks, arguments, settings, NULL, err) ||
        !vp_filter_check(&settings->input.filter, err))
        return false;
    if (settings->states &&
        (!*settings->states || settings->states[strspn(settings->states, STATES "rsdip, ")]))
        return vp_fail(err, VP_E_USAGE, "the letters are those of ps: R, S, D, I, T, t and P",
                       "--state %s is no state of a task that has a stack", settings->states);
    bool has_guests = record->guest_specs.count > 0 || record->plan.all_guests;
    if (!has_guests && record->pid_lists.count == 0)
        VP_EACH (list, &settings->input.filter.patterns[VP_KEY_PID])
            vp_vec_push(&record->pid_lists, *list);
    if (!has_guests && record->pid_lists.count == 0)
        return vp_fail(err, VP_E_USAGE, "give --guest SPEC, --all-guests or -p PID", "whose stacks?");
    record->plan.lists_tasks = record->plan.no_exits = record->plan.no_jvm_attach = true;
    return vp_record_settings_settle(record, err);
}

static bool take_census(const struct vp_plan *plan, int output, struct vp_err *err)
{
    VP_SCOPED(vp_session_free) struct vp_session *session = vp_session_new(plan, vp_say, err);
    if (!session || !vp_session_open(session, err))
        return false;
    struct vp_recorder_options recording = vp_session_recorder_options(session);
    recording.output = output;
    recording.command_line = "virtprof stacks";
    recording.urgent = false;
    recording.display.counter = NULL;
    struct vp_progress totals;
    sigset_t mask;
    sigprocmask(SIG_SETMASK, NULL, &mask);
    bool ok = vp_record(&recording, &totals, err);
    sigprocmask(SIG_SETMASK, &mask, NULL);
    signal(SIGPIPE, SIG_DFL);
    return ok &&
           (!totals.interrupted || vp_fail(err, VP_E_SYSTEM, NULL, "interrupted before all tasks were read"));
}

/* False if a machine has no task at all. Its note has said why. */
static bool say_what_is_missing(const struct vp_profile *profile)
{
    VP_FREED bool *has_tasks = vp_alloc(profile->machines.count, sizeof *has_tasks);
    bool all = true;
    VP_EACH (context, &profile->contexts)
        has_tasks[context->machine] |= context->wait.kind != VP_WAIT_NONE;
    VP_EACH (lost, &profile->losses)
        if (vp_loss_is_of_tasks(lost->cause))
            vp_say("guest %s: %s: %s; %s", profile->machines.at[lost->machine].name,
                   vp_loss_reason(lost->cause)->key, vp_loss_reason(lost->cause)->meaning,
                   vp_loss_reason(lost->cause)->remedy);
    for (size_t i = 0; i < profile->machines.count; i++) {
        if (!has_tasks[i])
            vp_say("no task of %s could be read", profile->machines.at[i].name);
        all &= has_tasks[i];
    }
    return all;
}

static int show(struct settings *settings)
{
    struct vp_input *input = &settings->input;
    bool whole = say_what_is_missing(&input->profile);
    for (size_t i = 0; settings->states && i < input->profile.contexts.count; i++)
        input->selection.contexts[i] &= has_state(settings->states, input->profile.contexts.at[i].wait.state);
    (settings->json ? vp_print_tasks_json : vp_print_tasks)(stdout, &input->selection);
    if (whole && vp_selection_is_empty(&input->selection))
        vp_say("no task matches the filters");
    return whole ? VP_EXIT_OK : VP_EXIT_FAILURE;
}

static int run(char **arguments)
{
    struct settings settings = {.record.output = ""};
    struct vp_err err;
    VP_CLOSED int profile = memfd_create("tasks", MFD_CLOEXEC);
    bool ok =
        parse(&settings, arguments, &err) && vp_input_prepare_search(&settings.input, &err) &&
        (profile >= 0 || vp_fail_errno(&err, "raise the limit on open files", "cannot keep the stacks")) &&
        take_census(&settings.record.plan, profile, &err);
    if (settings.input.filter.patterns[VP_KEY_WAIT].count == 0)
        vp_vec_push(&settings.input.filter.patterns[VP_KEY_WAIT], "*");
    ok = ok && lseek(profile, 0, SEEK_SET) == 0 && vp_input_open_descriptor(&settings.input, profile, &err);
    int status = ok ? show(&settings) : vp_print_error(&err);
    vp_input_free(&settings.input);
    vp_record_settings_free(&settings.record);
    return status;
}

const struct vp_command vp_command_stacks = {
    .name = "stacks",
    .summary = "show every task's stack as it is now, and what it waits on",
    .usage = "[--guest SPEC]... [--all-guests] [-p PID,...] [FILTER]... [--state LETTERS] [--json]",
    .description =
        "Tasks with equal stacks are grouped. Those that are held up come first, the longest waiters first.\n"
        "SPEC is as for record, or dump:FILE, the ELF file of QEMU's dump-guest-memory or of\n"
        "virsh dump --memory-only. The guest may hang, be paused, or have panicked.\n",
    .examples = "  sudo virtprof stacks --guest libvirt:web --state D\n"
                "  virtprof stacks --guest dump:web.core,disk=web.qcow2\n"
                "  virtprof stacks -p 1234\n",
    .options = options,
    .run = run,
};
