#include "cli/record/options.h"

#include "base/clock.h"
#include "base/text.h"
#include "cli/guest_kinds.h"
#include "guest/counted.h"
#include "perfabi/event_names.h"
#include "record/batch.h"
#include "source/perf/copier.h"
#include "store/collision.h"
#include "store/output.h"

#define AT(member) .offset = offsetof(struct vp_record_settings, member)

const struct vp_option vp_record_options[] = {
    {"output", 'o', VP_OPTION_TEXT, AT(output), "FILE",
     .help = "the profile (default virtprof.data); an existing one is kept as FILE.old"},
    {"all-cpus", 'a', VP_OPTION_FLAG, AT(all), .help = "every process and the kernel"},
    {"pid", 'p', VP_OPTION_LIST, AT(pid_lists), "PID,...",
     .help = "these processes, with their threads and children"},
    {"cgroup", 0, VP_OPTION_TEXT, AT(plan.cgroup), "PATH",
     .help = "the processes of this cgroup and those below it"},
    {"cpu", 'C', VP_OPTION_TEXT, AT(cpu_list), "CPUS",
     .help = "only on these CPUs, as in 0-3,8; alone, it implies -a"},
    {"guest", 0, VP_OPTION_LIST, AT(guest_specs), "SPEC", .help = "a guest; may be repeated"},
    {"all-guests", 0, VP_OPTION_FLAG, AT(plan.all_guests),
     .help = "every guest that 'virtprof guests' lists, now or later"},
    {"event", 'e', VP_OPTION_LIST, AT(event_lists), "EVENT",
     .help = "what to sample (default cycles, or cpu-clock where they do not work)"},
    {"freq", 'F', VP_OPTION_NUMBER, AT(plan.frequency), "HZ", "samples a second on each CPU (default 999)",
     .least = 1, .most = 1000000},
    {"count", 'c', VP_OPTION_NUMBER, AT(plan.period), "PERIOD", "one sample every PERIOD events", .least = 1,
     .most = INT64_MAX},
    {"strict", 0, VP_OPTION_FLAG, AT(plan.strict),
     .help = "fail rather than sample another event, or less precisely"},
    {"off-cpu", 0, VP_OPTION_FLAG, AT(off_cpu),
     .help = "add the event off-cpu: where threads block and wait to run, in guests too"},
    {"data", 0, VP_OPTION_FLAG, AT(plan.data_addresses),
     .help = "keep the data address of events that have one"},
    {"verbose", 'v', VP_OPTION_FLAG, AT(plan.verbose),
     .help = "print the recorder's state at the start and the end, as SIGUSR2 does"},
    {"guest-freq", 0, VP_OPTION_NUMBER, AT(plan.guest_frequency), "HZ",
     "samples a second of each vCPU that must be held for them (default 99; an agent uses -F)", .least = 1,
     .most = 10000},
    {"max-pause", 0, VP_OPTION_NUMBER, AT(plan.pause_percent), "PERCENT",
     "the most of any second for which a vCPU is held; past it the rate drops (default 2)", .least = 1,
     .most = 50},
    {"duration", 0, VP_OPTION_SECONDS, AT(plan.duration), "SECS", "stop after this long",
     .least = VP_MILLISECOND},
    {"no-stacks", 0, VP_OPTION_FLAG, AT(plan.no_stacks), .help = "record the sampled function alone"},
    {"no-exits", 0, VP_OPTION_FLAG, AT(plan.no_exits),
     .help = "do not count the exits of KVM guests, which costs each a little"},
    {"stack-size", 0, VP_OPTION_SIZE, AT(plan.stack_bytes), "BYTES",
     "the most to copy of a user stack (default: all of it with BPF, else 32K)", .least = 256,
     .most = VP_MAX_COPIED_STACK},
    {"no-bpf", 0, VP_OPTION_FLAG, AT(plan.no_bpf),
     .help = "use perf events alone: host stacks up to 64 KiB, and no exits of KVM guests"},
    {"no-hold", 0, VP_OPTION_FLAG, AT(plan.no_hold),
     .help = "never hold or kick a vCPU that runs in hardware, and write nothing to a VMM"},
    {.kind = VP_OPTION_GROUP, AT(mappings), .group = vp_mapping_options},
    {"control", 0, VP_OPTION_TEXT, AT(plan.control_path), "PATH",
     .help = "a pipe for lines of 'add_mapping NAME START END' and 'remove_mapping NAME'"},
    {"no-jvm-attach", 0, VP_OPTION_FLAG, AT(plan.no_jvm_attach),
     .help = "do not ask a JVM that cannot be read for the names of its code"},
    {"threads", 0, VP_OPTION_NUMBER, AT(plan.threads), "COUNT",
     "how many threads unwind stacks (default: one, and up to 8 while that is busy)", .least = 1,
     .most = VP_MAX_UNWINDERS},
    {"buffer-size", 0, VP_OPTION_SIZE, AT(plan.buffer_bytes), "KIB",
     "the kernel's buffer for each CPU, as in 8M (default: to fit the rate)", .least = 128 * VP_KIB,
     .most = 1024 * VP_MIB, .unit = VP_KIB},
    {"xen-syms", 0, VP_OPTION_TEXT, AT(plan.hypervisor.symbols), "FILE",
     .help = "in dom0: Xen's symbols (default: the ones that it lists itself)"},
    {"xen-backtrace", 0, VP_OPTION_NUMBER, AT(plan.hypervisor.callers), "DEPTH",
     "in dom0: have Xenoprof follow frame pointers", .least = 0, .most = VP_MAX_COUNTED_DEPTH - 1},
    {"no-xenoprof", 0, VP_OPTION_FLAG, AT(plan.hypervisor.spares_counters),
     .help = "in dom0: leave Xen's hardware counters alone"},
    {"save-events", 0, VP_OPTION_TEXT, AT(save_events), "FILE",
     .help = "also save the host's raw events, stack memory included"},
    {"replay", 0, VP_OPTION_TEXT, AT(plan.replay), "FILE",
     .help = "record from such a file, in place of this machine"},
    {0},
};

static char *keep_copy(struct vp_record_settings *settings, const char *text)
{
    return vp_arena_copy(&settings->copies, text, strlen(text));
}

static bool parse_guests(struct vp_record_settings *settings, struct vp_err *err)
{
    struct vp_plan *plan = &settings->plan;
    VP_EACH (text, &settings->guest_specs) {
        struct vp_guest_spec spec;
        if (!vp_guest_spec_parse(keep_copy(settings, *text), &spec, err))
            return false;
        bool taken = spec.name && strcmp(spec.name, "host") == 0;
        VP_EACH (other, &plan->guests)
            taken |= spec.name && other->name && strcmp(spec.name, other->name) == 0;
        if (taken)
            return vp_fail(err, VP_E_USAGE, "give each guest a name of its own", "the name '%s' is taken",
                           spec.name);
        /* On xen:DOMAIN, xen= means the Xen around the guest, and not one inside it. */
        if (spec.kind->open_hypervisor && spec.hypervisor) {
            plan->hypervisor.symbols = spec.hypervisor_path;
            spec.hypervisor = NULL;
        }
        vp_vec_push(&plan->guests, spec);
    }
    return true;
}

static bool parse_lists(struct vp_record_settings *settings, struct vp_err *err)
{
    struct vp_plan *plan = &settings->plan;
    if (!vp_parse_pid_lists(&settings->pid_lists, &plan->pids, err))
        return false;
    const char *added = settings->event_lists.count > 0 ? "off-cpu" : "cycles,off-cpu";
    if (settings->off_cpu)
        vp_vec_push(&settings->event_lists, added);
    VP_EACH (list, &settings->event_lists) {
        for (char *rest = keep_copy(settings, *list), *word; (word = vp_perf_counter_next(&rest));) {
            if (plan->event_count == VP_MAX_COUNTERS)
                return vp_fail(err, VP_E_USAGE, NULL, "at most %d events can be recorded at once",
                               VP_MAX_COUNTERS);
            plan->events[plan->event_count++] = word;
        }
    }
    if (settings->cpu_list && !vp_cpuset_parse(settings->cpu_list, &settings->cpus))
        return vp_fail(err, VP_E_USAGE, "write them as in 0-3,8", "'%s' is not a list of CPUs",
                       settings->cpu_list);
    plan->cpus = settings->cpu_list ? &settings->cpus : NULL;
    return true;
}

static bool choose_scope(struct vp_record_settings *settings, struct vp_err *err)
{
    struct vp_plan *plan = &settings->plan;
    bool has_pids = settings->pid_lists.count > 0;
    bool has_guests = settings->guest_specs.count > 0 || plan->all_guests;
    int targets = settings->all + has_pids + (plan->cgroup != NULL);
    bool has_host = targets || plan->command || settings->cpu_list;
    if (targets > 1)
        return vp_fail(err, VP_E_USAGE, "give one of them", "-a, -p and --cgroup exclude each other");
    if (plan->replay && (has_host || has_guests))
        return vp_fail(err, VP_E_USAGE, NULL, "--replay takes no other target");
    plan->scope = has_guests && !has_host           ? VP_PERF_GUESTS_ONLY
                  : has_pids                        ? VP_PERF_PROCESSES
                  : plan->cgroup                    ? VP_PERF_CGROUP
                  : plan->command && !settings->all ? VP_PERF_COMMAND
                                                    : VP_PERF_SYSTEM;
    if (has_host || has_guests || plan->replay)
        return true;
    plan->all_guests = true;
    return settings->everything_by_default ||
           vp_fail(err, VP_E_USAGE,
                   "give a command, -p PID, -a or --guest SPEC, as in: virtprof record -- make",
                   "there is nothing to record");
}

/* Does writing `output` displace `other`, at its own path or at PATH.old? */
static bool displaces(const char *output, const char *other)
{
    VP_FREED char *old = vp_format("%s.old", output);
    return vp_same_output(output, other) || (vp_descriptor_named(output) < 0 && vp_same_output(old, other));
}

static bool check_outputs(const struct vp_record_settings *settings, struct vp_err *err)
{
    const struct vp_plan *plan = &settings->plan;
    vp_protect_input(plan->replay);
    vp_protect_input(plan->hypervisor.symbols);
    VP_EACH (guest, &plan->guests) {
        vp_protect_input(guest->kernel);
        vp_protect_input(guest->hypervisor_path);
    }
    const char *const paths[] = {settings->output, settings->save_events, plan->control_path};
    static const char *const options[] = {"-o", "--save-events", "--control"};
    enum { OUTPUTS = 2 };
    for (size_t i = 0; i < OUTPUTS; i++) {
        if (!paths[i] || !*paths[i])
            continue;
        for (size_t j = 0; j < VP_COUNT(paths); j++)
            if (j != i && paths[j] && *paths[j] && displaces(paths[i], paths[j]))
                return vp_fail(err, VP_E_USAGE, "give each a file of its own",
                               "%s %s and %s %s are the same file, or one is the other's .old", options[i],
                               paths[i], options[j], paths[j]);
        if (vp_same_output(paths[i], "/dev/stderr"))
            return vp_fail(err, VP_E_USAGE, "send standard error elsewhere",
                           "%s %s is the same file as standard error, whose messages would damage it",
                           options[i], paths[i]);
        if (!vp_output_check(paths[i], true, err))
            return false;
    }
    return true;
}

bool vp_record_settings_parse(struct vp_record_settings *settings, const struct vp_command *command,
                              char **arguments, struct vp_err *err)
{
    char **rest;
    settings->output = settings->output ? settings->output : "virtprof.data";
    if (!vp_parse_options(command, arguments, settings, &rest, err))
        return false;
    settings->plan.command = rest[0] ? rest : NULL;
    return vp_record_settings_settle(settings, err);
}

bool vp_record_settings_settle(struct vp_record_settings *settings, struct vp_err *err)
{
    struct vp_plan *plan = &settings->plan;
    plan->kinds = vp_guest_kinds;
    plan->ranges = &settings->mappings.ranges;
    if (plan->frequency && plan->period)
        return vp_fail(err, VP_E_USAGE, "give one of them", "-F and -c exclude each other");
    if (!choose_scope(settings, err) || !parse_lists(settings, err) || !parse_guests(settings, err) ||
        !vp_mappings_parse(&settings->mappings, err))
        return false;
    if (vp_plan_has_host(plan))
        return check_outputs(settings, err);
    /* With guests alone, -F can mean nothing else. */
    if (!plan->guest_frequency)
        plan->guest_frequency = VP_MIN(plan->frequency, 10000u);
    if (plan->ranges->list.count > 0 || plan->control_path)
        return vp_fail(err, VP_E_USAGE, "give a guest's to report --add-mapping",
                       "mappings are for the host, which is not being recorded");
    if (settings->save_events)
        return vp_fail(err, VP_E_USAGE, NULL,
                       "-e, -c and --save-events are for the host, which is not being recorded");
    return check_outputs(settings, err);
}

void vp_record_settings_free(struct vp_record_settings *settings)
{
    vp_mappings_free(&settings->mappings);
    vp_arena_free(&settings->copies);
    vp_vec_free(&settings->plan.guests);
    vp_vec_free(&settings->plan.pids);
    vp_vec_free(&settings->pid_lists);
    vp_vec_free(&settings->event_lists);
    vp_vec_free(&settings->guest_specs);
}

char *vp_command_line(const char *program, char **arguments, size_t most)
{
    struct vp_buffer line = {0};
    vp_buffer_put(&line, program, strlen(program));
    for (; *arguments && line.count < most; arguments++)
        vp_buffer_printf(&line, " %.*s", (int)(most / 4), *arguments);
    return vp_buffer_text(&line);
}
