#include "cli/record_plan.h"

#include <string.h>

#include "base/clock.h"
#include "base/conf.h"
#include "base/text.h"
#include "cli/guest_kinds.h"
#include "cli/record_xen.h"
#include "guest/counted.h"
#include "perfabi/counter.h"
#include "record/batch.h"
#include "source/perf/copier.h"
#include "store/collision.h"
#include "store/output.h"

enum { DEFAULT_FREQUENCY = 999, DEFAULT_GUEST_FREQUENCY = 99 };

#define AT(member) .offset = offsetof(struct vp_record_plan, member)

const struct vp_option vp_record_options[] = {
    {"output", 'o', VP_OPTION_TEXT, AT(output), "FILE",
     .help = "the profile (default virtprof.data); an existing one is kept as FILE.old"},
    {"all-cpus", 'a', VP_OPTION_FLAG, AT(all), .help = "every process and the kernel"},
    {"pid", 'p', VP_OPTION_LIST, AT(pid_lists), "PID,...",
     .help = "these processes, with their threads and children"},
    {"cgroup", 0, VP_OPTION_TEXT, AT(cgroup), "PATH",
     .help = "the processes of this cgroup and those below it"},
    {"cpu", 'C', VP_OPTION_TEXT, AT(cpu_list), "CPUS",
     .help = "only on these CPUs, as in 0-3,8; alone, it implies -a"},
    {"guest", 0, VP_OPTION_LIST, AT(guest_specs), "SPEC", .help = "a guest; may be repeated"},
    {"all-guests", 0, VP_OPTION_FLAG, AT(all_guests),
     .help = "every guest that 'virtprof guests' lists, now or later"},
    {"event", 'e', VP_OPTION_LIST, AT(event_lists), "EVENT",
     .help = "what to sample (default cycles, or cpu-clock where they do not work)"},
    {"freq", 'F', VP_OPTION_NUMBER, AT(frequency), "HZ", "samples a second on each CPU (default 999)",
     .least = 1, .most = 1000000},
    {"count", 'c', VP_OPTION_NUMBER, AT(period), "PERIOD", "one sample every PERIOD events", .least = 1,
     .most = INT64_MAX},
    {"strict", 0, VP_OPTION_FLAG, AT(strict),
     .help = "fail rather than sample another event, or less precisely"},
    {"off-cpu", 0, VP_OPTION_FLAG, AT(off_cpu),
     .help = "add the event off-cpu: where threads block and wait to run"},
    {"data", 0, VP_OPTION_FLAG, AT(data_addresses), .help = "keep the data address of events that have one"},
    {"verbose", 'v', VP_OPTION_FLAG, AT(verbose),
     .help = "print the recorder's state at the start and the end, as SIGUSR2 does"},
    {"guest-freq", 0, VP_OPTION_NUMBER, AT(guest_frequency), "HZ",
     "samples a second on each vCPU (default 99; an agent uses -F)", .least = 1, .most = 10000},
    {"max-pause", 0, VP_OPTION_NUMBER, AT(pause_percent), "PERCENT",
     "the most of any second for which a vCPU is held; past it the rate drops (default 2)", .least = 1,
     .most = 50},
    {"duration", 0, VP_OPTION_SECONDS, AT(duration), "SECS", "stop after this long", .least = VP_MILLISECOND},
    {"no-stacks", 0, VP_OPTION_FLAG, AT(no_stacks), .help = "record the sampled function alone"},
    {"no-exits", 0, VP_OPTION_FLAG, AT(no_exits),
     .help = "do not count the exits of KVM guests, which costs each a little"},
    {"stack-size", 0, VP_OPTION_SIZE, AT(stack_bytes), "BYTES",
     "the most to copy of a user stack (default: all of it with BPF, else 32K)", .least = 256,
     .most = VP_MAX_COPIED_STACK},
    {"no-bpf", 0, VP_OPTION_FLAG, AT(no_bpf),
     .help = "use perf events alone: host stacks up to 64 KiB, and only addresses of KVM guests"},
    {.kind = VP_OPTION_GROUP, AT(mappings), .group = vp_mapping_options},
    {"control", 0, VP_OPTION_TEXT, AT(control_path), "PATH",
     .help = "a pipe for lines of 'add_mapping NAME START END' and 'remove_mapping NAME'"},
    {"no-jvm-attach", 0, VP_OPTION_FLAG, AT(no_jvm_attach),
     .help = "do not ask JVMs for the names of their code"},
    {"threads", 0, VP_OPTION_NUMBER, AT(threads), "COUNT",
     "how many threads unwind stacks (default: one, and up to 8 while that is busy)", .least = 1,
     .most = VP_MAX_UNWINDERS},
    {"buffer-size", 0, VP_OPTION_SIZE, AT(buffer_bytes), "KIB",
     "the kernel's buffer for each CPU, as in 8M (default: to fit the rate)", .least = 128 * VP_KIB,
     .most = 1024 * VP_MIB, .unit = VP_KIB},
    {"xen-syms", 0, VP_OPTION_TEXT, AT(xen.symbols), "FILE",
     .help = "in dom0: Xen's symbols (default: the ones that it lists itself)"},
    {"xen-backtrace", 0, VP_OPTION_NUMBER, AT(xen.callers), "DEPTH",
     "in dom0: have Xenoprof follow frame pointers", .least = 0, .most = VP_MAX_COUNTED_DEPTH - 1},
    {"no-xenoprof", 0, VP_OPTION_FLAG, AT(no_xenoprof),
     .help = "in dom0: leave Xen's hardware counters alone"},
    {"save-events", 0, VP_OPTION_TEXT, AT(save_events), "FILE",
     .help = "also save the host's raw events, stack memory included"},
    {"replay", 0, VP_OPTION_TEXT, AT(replay), "FILE",
     .help = "record from such a file, in place of this machine"},
    {0},
};

static char *keep_copy(struct vp_record_plan *plan, const char *text)
{
    return vp_vec_push(&plan->copies, vp_strdup(text));
}

/* Cuts at the next comma. Two commas stand for one, as in QEMU's own options. */
static char *next_field(char **rest)
{
    char *field = *rest, *comma = field;
    while (comma && (comma = strchr(comma, ',')) && comma[1] == ',') {
        memmove(comma, comma + 1, strlen(comma));
        comma++;
    }
    *rest = comma ? comma + 1 : NULL;
    if (comma)
        *comma = 0;
    return field;
}

static bool parse_guest_option(struct vp_guest_spec *spec, char *option, struct vp_err *err)
{
    static const char *const keys[] = {"name", "kernel", "root", "xen"};
    const char **fields[] = {&spec->name, &spec->kernel, &spec->root, &spec->xen};
    const char *key = vp_trim(strsep(&option, "="));
    for (size_t i = 0; i < VP_COUNT(keys); i++) {
        if (strcmp(key, keys[i]) == 0) {
            *fields[i] = option && fields[i] != &spec->name ? vp_expand_home(option) : option;
            return (option && *option) ||
                   vp_fail(err, VP_E_USAGE, NULL, "the guest option %s= needs a value", key);
        }
    }
    vp_err_unknown(err, "guest option", key, keys, VP_COUNT(keys));
    return false;
}

struct vp_planned_guest *vp_record_plan_add_guest(struct vp_record_plan *plan,
                                                  const struct vp_guest_kind *kind)
{
    struct vp_planned_guest *guest = vp_new(struct vp_planned_guest);
    uint64_t asked = kind->pauses ? plan->guest_frequency : plan->frequency;
    asked = asked ? asked : plan->default_frequency;
    guest->kind = kind;
    guest->spec = (struct vp_guest_spec){
        .kind = kind->name,
        .frequency = asked          ? (uint32_t)asked
                     : kind->pauses ? DEFAULT_GUEST_FREQUENCY
                                    : DEFAULT_FREQUENCY,
        .pause_percent = (uint32_t)plan->pause_percent,
        .stack_bytes = plan->host.stack_bytes,
        .endless = plan->awaits_guests,
        .machines = &plan->machines,
    };
    return vp_vec_push(&plan->guests, guest);
}

static bool parse_guest(struct vp_record_plan *plan, const char *text, struct vp_err *err)
{
    char *rest = keep_copy(plan, text);
    const char *kind_name = strsep(&rest, ":"), *target = next_field(&rest);
    if (!target || !*target)
        return vp_fail(err, VP_E_USAGE, "write KIND:TARGET, as in qemu:/run/web.qmp",
                       "--guest '%s' names no guest", text);
    const struct vp_guest_kind *kind = vp_guest_kind_named(kind_name, err);
    if (!kind)
        return false;
    struct vp_guest_spec *spec = &vp_record_plan_add_guest(plan, kind)->spec;
    spec->target = vp_expand_home(target);
    for (char *option; (option = next_field(&rest));)
        if (!parse_guest_option(spec, option, err))
            return false;
    bool taken = spec->name && strcmp(spec->name, "host") == 0;
    for (size_t i = 0; i + 1 < plan->guests.count; i++) {
        const struct vp_guest_spec *other = &plan->guests.at[i]->spec;
        taken |= spec->name && other->name && strcmp(spec->name, other->name) == 0;
    }
    if (taken)
        return vp_fail(err, VP_E_USAGE, "give each guest a name of its own", "the name '%s' is taken",
                       spec->name);
    if (spec->name && strlen(spec->name) >= sizeof((struct vp_source *)0)->name)
        return vp_fail(err, VP_E_USAGE, "use at most 63 bytes", "the name '%s' is too long", spec->name);
    return true;
}

static bool parse_lists(struct vp_record_plan *plan, struct vp_err *err)
{
    struct vp_perf_options *host = &plan->host;
    VP_EACH (list, &plan->pid_lists) {
        for (char *rest = keep_copy(plan, *list), *word; (word = strsep(&rest, ", \n"));) {
            uint64_t pid;
            if (*word && !vp_parse_number(word, 1, INT32_MAX, &pid))
                return vp_fail(err, VP_E_USAGE, "give numbers, as in -p 12,34 or -p \"$(pidof NAME)\"",
                               "'%s' is not a process id", word);
            if (*word)
                vp_vec_push(&host->pids, (uint32_t)pid);
        }
    }
    if (plan->pid_lists.count > 0 && host->pids.count == 0)
        return vp_fail(err, VP_E_USAGE, "is the program running?", "-p lists no process");
    const char *added = plan->event_lists.count > 0 ? "off-cpu" : "cycles,off-cpu";
    if (plan->off_cpu)
        vp_vec_push(&plan->event_lists, added);
    VP_EACH (list, &plan->event_lists) {
        for (char *rest = keep_copy(plan, *list), *word; (word = vp_perf_counter_next(&rest));) {
            if (host->counter_count == VP_MAX_COUNTERS)
                return vp_fail(err, VP_E_USAGE, NULL, "at most %d events can be recorded at once",
                               VP_MAX_COUNTERS);
            host->counters[host->counter_count++] = word;
        }
    }
    if (plan->cpu_list && !vp_cpuset_parse(plan->cpu_list, &plan->cpus))
        return vp_fail(err, VP_E_USAGE, "write them as in 0-3,8", "'%s' is not a list of CPUs",
                       plan->cpu_list);
    host->cpus = plan->cpu_list ? &plan->cpus : NULL;
    VP_EACH (spec, &plan->guest_specs)
        if (!parse_guest(plan, *spec, err))
            return false;
    return true;
}

/* Does writing `output` displace `other`, at its own path or at PATH.old? */
static bool displaces(const char *output, const char *other)
{
    VP_FREED char *old = vp_format("%s.old", output);
    return vp_same_output(output, other) || (vp_descriptor_named(output) < 0 && vp_same_output(old, other));
}

static bool check_outputs(const struct vp_record_plan *plan, struct vp_err *err)
{
    const char *const paths[] = {plan->output, plan->save_events, plan->control_path};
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
        vp_protect_input(plan->replay);
        vp_protect_input(plan->xen.symbols);
        VP_EACH (guest, &plan->guests) {
            vp_protect_input((*guest)->spec.kernel);
            vp_protect_input((*guest)->spec.xen);
        }
        if (!vp_output_check(paths[i], true, err))
            return false;
    }
    return true;
}

bool vp_record_plan_needs_events(const struct vp_record_plan *plan)
{
    return plan->host.counter_count > 0 || (plan->period && plan->xen.event_count == 0);
}

bool vp_record_plan_parse(struct vp_record_plan *plan, const struct vp_command *command, char **arguments,
                          struct vp_err *err)
{
    plan->output = plan->output ? plan->output : "virtprof.data";
    if (!vp_parse_options(command, arguments, plan, &plan->command, err))
        return false;
    bool has_pids = plan->pid_lists.count > 0, has_command = plan->command[0] != NULL;
    if (plan->everything_by_default && !plan->all && !has_pids && !has_command && !plan->cgroup &&
        !plan->cpu_list && !plan->replay && !plan->all_guests && plan->guest_specs.count == 0)
        plan->all = plan->all_guests = true;
    int targets = plan->all + has_pids + (plan->cgroup != NULL);
    if (targets > 1)
        return vp_fail(err, VP_E_USAGE, "give one of them", "-a, -p and --cgroup exclude each other");
    if (plan->frequency && plan->period)
        return vp_fail(err, VP_E_USAGE, "give one of them", "-F and -c exclude each other");
    bool has_guests = plan->guest_specs.count > 0 || plan->all_guests;
    plan->has_host = targets || has_command || plan->cpu_list;
    if (plan->replay && (plan->has_host || has_guests))
        return vp_fail(err, VP_E_USAGE, NULL, "--replay takes no other target");
    plan->has_host |= plan->replay != NULL;
    if (!plan->has_host && !has_guests)
        return vp_fail(err, VP_E_USAGE,
                       "give a command, -p PID, -a or --guest SPEC, as in: virtprof record -- make",
                       "there is nothing to record");
    plan->host = (struct vp_perf_options){
        .scope = !plan->has_host             ? VP_PERF_GUESTS_ONLY
                 : has_pids                  ? VP_PERF_PROCESSES
                 : plan->cgroup              ? VP_PERF_CGROUP
                 : has_command && !plan->all ? VP_PERF_COMMAND
                                             : VP_PERF_SYSTEM,
        .cgroup = plan->cgroup,
        .frequency = plan->period              ? 0
                     : plan->frequency         ? plan->frequency
                     : plan->default_frequency ? plan->default_frequency
                                               : DEFAULT_FREQUENCY,
        .period = plan->period,
        .rate_is_default = !plan->period && !plan->frequency,
        .strict = plan->strict,
        .data_addresses = plan->data_addresses,
        .stack_bytes = plan->no_stacks ? 0
                       : plan->stack_bytes
                           ? (uint32_t)VP_MIN(plan->stack_bytes & ~7u, (uint64_t)VP_MAX_STACK_BYTES)
                           : VP_DEFAULT_STACK_BYTES,
        .use_bpf = !plan->no_bpf,
        .copier_bytes = (uint32_t)plan->stack_bytes,
        .ring_bytes = (size_t)plan->buffer_bytes,
    };
    /* With guests alone, -F can mean nothing else. */
    if (!plan->has_host && !plan->guest_frequency)
        plan->guest_frequency = VP_MIN(plan->frequency, 10000u);
    if (!parse_lists(plan, err) || !vp_record_plan_xen(plan, err) || !vp_mappings_parse(&plan->mappings, err))
        return false;
    if (!plan->has_host && (plan->mappings.ranges.list.count > 0 || plan->control_path))
        return vp_fail(err, VP_E_USAGE, "give a guest's to report --add-mapping",
                       "mappings are for the host, which is not being recorded");
    bool has_events = plan->has_host || plan->all_guests;
    VP_EACH (guest, &plan->guests)
        has_events |= (*guest)->kind->new_router != NULL;
    if ((!has_events && vp_record_plan_needs_events(plan)) || (!plan->has_host && plan->save_events))
        return vp_fail(err, VP_E_USAGE, "guests other than KVM's are sampled by a timer: see --guest-freq",
                       "-e, -c and --save-events are for the host, which is not being recorded");
    return check_outputs(plan, err);
}

void vp_record_plan_free(struct vp_record_plan *plan)
{
    vp_record_plan_close_sources(plan);
    vp_workload_abandon(&plan->workload);
    if (plan->control.path)
        vp_control_close(&plan->control);
    vp_mappings_free(&plan->mappings);
    VP_EACH (copy, &plan->copies)
        free(*copy);
    vp_vec_free(&plan->copies);
    VP_EACH (guest, &plan->guests)
        free(*guest);
    vp_vec_free(&plan->guests);
    vp_vec_free(&plan->host.pids);
    vp_vec_free(&plan->pid_lists);
    vp_vec_free(&plan->event_lists);
    vp_vec_free(&plan->guest_specs);
}
