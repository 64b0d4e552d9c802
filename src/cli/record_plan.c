#include "cli/record_plan.h"

#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "source/agent/agent.h"
#include "source/qemu/qemu.h"
#include "source/replay/replay.h"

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
    {"event", 'e', VP_OPTION_LIST, AT(event_lists), "EVENT",
     .help = "what to sample (default cycles, or cpu-clock where they do not work)"},
    {"freq", 'F', VP_OPTION_NUMBER, AT(frequency), "HZ", "samples a second on each CPU (default 999)",
     .least = 1, .most = 1000000},
    {"count", 'c', VP_OPTION_NUMBER, AT(period), "PERIOD", "one sample every PERIOD events", .least = 1,
     .most = INT64_MAX},
    {"guest-freq", 0, VP_OPTION_NUMBER, AT(guest_frequency), "HZ",
     "samples a second on each vCPU (default 99; an agent uses -F)", .least = 1, .most = 10000},
    {"duration", 0, VP_OPTION_SECONDS, AT(duration), "SECS", "stop after this long", .least = VP_MILLISECOND},
    {"no-stacks", 0, VP_OPTION_FLAG, AT(no_stacks), .help = "record the sampled function alone"},
    {"stack-size", 0, VP_OPTION_NUMBER, AT(stack_bytes), "BYTES",
     "how much of a user stack to copy (default 32768)", .least = 256, .most = 65536},
    {"buffer-size", 0, VP_OPTION_NUMBER, AT(buffer_kib), "KIB",
     "the kernel's buffer for each CPU (default: to fit the rate)", .least = 128, .most = 1 << 20},
    {"save-events", 0, VP_OPTION_TEXT, AT(save_events), "FILE",
     .help = "also save the host's raw events, stack memory included"},
    {"replay", 0, VP_OPTION_TEXT, AT(replay), "FILE",
     .help = "record from such a file, in place of this machine"},
    {0},
};

static const struct guest_kind {
    const char *name;
    vp_relay_worker *worker;
    bool holds_vcpus;
} guest_kinds[] = {
    {"qemu", vp_qemu_worker, true},
    {"agent", vp_agent_worker, false},
};

static const struct guest_kind *guest_kind_named(const char *name, struct vp_err *err)
{
    const char *names[VP_COUNT(guest_kinds)];
    for (size_t i = 0; i < VP_COUNT(guest_kinds); i++) {
        names[i] = guest_kinds[i].name;
        if (strcmp(name, names[i]) == 0)
            return &guest_kinds[i];
    }
    vp_err_unknown(err, "kind of guest", name, names, VP_COUNT(names));
    return NULL;
}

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
    static const char *const keys[] = {"name", "kernel", "root"};
    const char **fields[] = {&spec->name, &spec->kernel, &spec->root};
    const char *key = strsep(&option, "=");
    for (size_t i = 0; i < VP_COUNT(keys); i++) {
        if (strcmp(key, keys[i]) == 0) {
            *fields[i] = option;
            return (option && *option) ||
                   vp_fail(err, VP_E_USAGE, NULL, "the guest option %s= needs a value", key);
        }
    }
    vp_err_unknown(err, "guest option", key, keys, VP_COUNT(keys));
    return false;
}

static bool parse_guest(struct vp_record_plan *plan, const char *text, struct vp_err *err)
{
    char *rest = keep_copy(plan, text);
    struct vp_guest_spec spec = {.kind = strsep(&rest, ":"), .stack_bytes = plan->host.stack_bytes};
    spec.target = next_field(&rest);
    if (!spec.target || !*spec.target)
        return vp_fail(err, VP_E_USAGE, "write KIND:TARGET, as in qemu:/run/web.qmp",
                       "--guest '%s' names no guest", text);
    const struct guest_kind *kind = guest_kind_named(spec.kind, err);
    if (!kind)
        return false;
    for (char *option; (option = next_field(&rest));)
        if (!parse_guest_option(&spec, option, err))
            return false;
    bool taken = spec.name && strcmp(spec.name, "host") == 0;
    VP_EACH (other, &plan->guests)
        taken |= spec.name && other->name && strcmp(spec.name, other->name) == 0;
    if (taken)
        return vp_fail(err, VP_E_USAGE, "give each guest a name of its own", "the name '%s' is taken",
                       spec.name);
    if (spec.name && strlen(spec.name) >= sizeof((struct vp_source *)0)->name)
        return vp_fail(err, VP_E_USAGE, "use at most 63 bytes", "the name '%s' is too long", spec.name);
    uint64_t usual = kind->holds_vcpus ? DEFAULT_GUEST_FREQUENCY
                     : plan->frequency ? plan->frequency
                                       : DEFAULT_FREQUENCY;
    spec.frequency = (uint32_t)(plan->guest_frequency && kind->holds_vcpus ? plan->guest_frequency : usual);
    vp_vec_push(&plan->guests, spec);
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
    VP_EACH (list, &plan->event_lists) {
        for (char *rest = keep_copy(plan, *list), *word; (word = strsep(&rest, ","));) {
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

bool vp_record_plan_parse(struct vp_record_plan *plan, const struct vp_command *command, char **arguments,
                          struct vp_err *err)
{
    plan->output = "virtprof.data";
    plan->stack_bytes = VP_DEFAULT_STACK_BYTES;
    if (!vp_parse_options(command, arguments, plan, &plan->command, err))
        return false;
    bool has_pids = plan->pid_lists.count > 0, has_command = plan->command[0] != NULL;
    int targets = plan->all + has_pids + (plan->cgroup != NULL);
    if (targets > 1)
        return vp_fail(err, VP_E_USAGE, "give one of them", "-a, -p and --cgroup exclude each other");
    if (plan->frequency && plan->period)
        return vp_fail(err, VP_E_USAGE, "give one of them", "-F and -c exclude each other");
    plan->has_host = targets || has_command || plan->cpu_list;
    if (plan->replay && (plan->has_host || plan->guest_specs.count > 0))
        return vp_fail(err, VP_E_USAGE, NULL, "--replay takes no other target");
    plan->has_host |= plan->replay != NULL;
    if (!plan->has_host && plan->guest_specs.count == 0)
        return vp_fail(err, VP_E_USAGE,
                       "give a command, -p PID, -a or --guest SPEC, as in: virtprof record -- make",
                       "there is nothing to record");
    if (!plan->has_host && (plan->event_lists.count > 0 || plan->period || plan->save_events))
        return vp_fail(err, VP_E_USAGE, "guests are sampled by a timer: see --guest-freq",
                       "-e, -c and --save-events are for the host, which is not being recorded");
    plan->host = (struct vp_perf_options){
        .scope = has_pids                    ? VP_PERF_PROCESSES
                 : plan->cgroup              ? VP_PERF_CGROUP
                 : has_command && !plan->all ? VP_PERF_COMMAND
                                             : VP_PERF_SYSTEM,
        .cgroup = plan->cgroup,
        .frequency = plan->period      ? 0
                     : plan->frequency ? plan->frequency
                                       : DEFAULT_FREQUENCY,
        .period = plan->period,
        .stack_bytes =
            plan->no_stacks ? 0 : (uint32_t)VP_MIN(plan->stack_bytes & ~7u, (uint64_t)VP_MAX_STACK_BYTES),
        .ring_bytes = (size_t)plan->buffer_kib * VP_KIB,
    };
    /* With guests alone, -F can mean nothing else. */
    if (!plan->has_host && !plan->guest_frequency)
        plan->guest_frequency = VP_MIN(plan->frequency, 10000u);
    return parse_lists(plan, err);
}

static bool add_source(struct vp_record_plan *plan, struct vp_source *source)
{
    if (source)
        vp_vec_push(&plan->sources, source);
    return source != NULL;
}

static bool name_is_taken(const struct vp_record_plan *plan, const struct vp_source *source)
{
    bool taken = strcmp(source->name, "host") == 0;
    VP_EACH (other, &plan->sources)
        taken |= *other != source && strcmp((*other)->name, source->name) == 0;
    return taken;
}

/* Two guests may well call themselves the same; a name that the user gave stays as it is. */
static void make_names_distinct(struct vp_record_plan *plan)
{
    for (size_t i = plan->guests.count; i-- > 0;) {
        struct vp_source *source = plan->sources.at[plan->has_host + i];
        VP_FREED char *own = vp_strdup(source->name);
        for (size_t number = i + 1; !plan->guests.at[i].name && name_is_taken(plan, source); number++)
            snprintf(source->name, sizeof source->name, "%.50s-%zu", own, number);
    }
}

bool vp_record_plan_open(struct vp_record_plan *plan, struct vp_err *err)
{
    if (plan->command[0] && !vp_child_fork(&plan->child, plan->command, err))
        return false;
    if (plan->host.scope == VP_PERF_COMMAND)
        vp_vec_push(&plan->host.pids, (uint32_t)plan->child.pid);
    if (plan->has_host && !add_source(plan, plan->replay ? vp_replay_source_open(plan->replay, err)
                                                         : vp_perf_source_open(&plan->host, 0, err)))
        return false;
    VP_EACH (spec, &plan->guests)
        if (!add_source(plan, vp_relay_open(spec, guest_kind_named(spec->kind, err)->worker,
                                            (uint32_t)plan->sources.count, err)))
            return false;
    VP_EACH (source, &plan->sources)
        if ((*source)->ops->prepare && !(*source)->ops->prepare(*source, err))
            return false;
    make_names_distinct(plan);
    return true;
}

void vp_record_plan_close_sources(struct vp_record_plan *plan)
{
    VP_EACH (source, &plan->sources)
        (*source)->ops->free(*source);
    vp_vec_free(&plan->sources);
}

void vp_record_plan_free(struct vp_record_plan *plan)
{
    vp_record_plan_close_sources(plan);
    vp_child_abandon(&plan->child);
    VP_EACH (copy, &plan->copies)
        free(*copy);
    vp_vec_free(&plan->copies);
    vp_vec_free(&plan->guests);
    vp_vec_free(&plan->host.pids);
    vp_vec_free(&plan->pid_lists);
    vp_vec_free(&plan->event_lists);
    vp_vec_free(&plan->guest_specs);
}
