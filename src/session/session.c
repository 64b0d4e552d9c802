#include "session/session.h"

#include <inttypes.h>
#include <unistd.h>

#include "relay/relay.h"
#include "session/finder.h"
#include "source/perf/census.h"
#include "source/perf/perf.h"
#include "source/replay/replay.h"
#include "stream/wait.h"

#define TIMER_REMEDY "guests other than KVM's are sampled by a timer: see --guest-freq"

static struct vp_perf_options host_options(const struct vp_plan *plan)
{
    uint64_t usual = plan->default_frequency ? plan->default_frequency : VP_DEFAULT_FREQUENCY;
    struct vp_perf_options host = {
        .scope = plan->lists_tasks ? VP_PERF_GUESTS_ONLY : plan->scope,
        .cgroup = plan->cgroup,
        .cpus = plan->cpus,
        .counter_count = plan->event_count,
        .frequency = plan->period      ? 0
                     : plan->frequency ? plan->frequency
                                       : usual,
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
    memcpy(host.counters, plan->events, sizeof host.counters);
    VP_EACH (pid, &plan->pids)
        vp_vec_push(&host.pids, *pid);
    return host;
}

/* A hypervisor beneath this machine may count some of the events in place of perf. */
static bool open_hypervisor(struct vp_session *session, const struct vp_guest_kind *kind, bool *counts_events,
                            struct vp_err *err)
{
    const struct vp_plan *plan = session->plan;
    struct vp_hypervisor_request request = {
        .kind = kind,
        .options = plan->hypervisor,
        .has_host = vp_plan_has_host(plan),
        .whole_host = plan->scope == VP_PERF_SYSTEM && !plan->replay && !plan->cpus,
        .has_guests = plan->all_guests,
        .replays = plan->replay != NULL,
        .records_waits = vp_wait_event_among(plan->events, plan->event_count) < plan->event_count,
        .period = plan->period,
        .sources = &session->sources,
        .events = session->host.counters,
        .event_count = &session->host.counter_count,
    };
    request.options.callers = plan->no_stacks ? 0 : request.options.callers;
    VP_EACH (guest, &plan->guests)
        request.has_guests |= guest->kind == kind;
    if (!kind->open_hypervisor(&request, err))
        return false;
    if (request.source)
        vp_vec_push(&session->hypervisors, request.source);
    session->host.all_kernel_names |= request.samples_host_kernel;
    *counts_events |= request.counts_events;
    return true;
}

/* Guests need no event of the host's for their waits, but a first one for their time on a CPU. */
static bool has_only_waits(struct vp_session *session)
{
    const struct vp_plan *plan = session->plan;
    struct vp_perf_options *host = &session->host;
    size_t count = host->counter_count, place = vp_wait_event_among(host->counters, count);
    bool any_timer = plan->all_guests;
    VP_EACH (guest, &plan->guests)
        any_timer |= guest->kind->sampling != VP_SAMPLED_ON_HOST_EVENTS;
    if (vp_plan_has_host(plan) || !any_timer || place + 1 != count || count > 2 ||
        (count == 2 && strcmp(host->counters[0], "cycles") != 0 &&
         strcmp(host->counters[0], "cpu-clock") != 0))
        return false;
    host->counters[1] = host->counters[place];
    host->counters[0] = place ? host->counters[0] : "cycles";
    host->counter_count = 2;
    return true;
}

static bool share_out_events(struct vp_session *session, struct vp_err *err)
{
    const struct vp_plan *plan = session->plan;
    bool hypervisor_counts = false, may_use_perf = vp_plan_has_host(plan) || plan->all_guests;
    for (const struct vp_guest_kind *const *kind = plan->kinds; kind && *kind && !plan->lists_tasks; kind++)
        if ((*kind)->open_hypervisor && !open_hypervisor(session, *kind, &hypervisor_counts, err))
            return false;
    session->needs_events =
        (!has_only_waits(session) && session->host.counter_count > 0) || (plan->period && !hypervisor_counts);
    VP_EACH (guest, &plan->guests)
        may_use_perf |= guest->kind->sampling == VP_SAMPLED_ON_HOST_EVENTS;
    return may_use_perf || !session->needs_events ||
           vp_fail(err, VP_E_USAGE, TIMER_REMEDY,
                   "-e, -c and --save-events are for the host, which is not being recorded");
}

struct vp_session *vp_session_new(const struct vp_plan *plan, vp_say_function *say, struct vp_err *err)
{
    struct vp_session *session = vp_new(struct vp_session);
    session->plan = plan;
    session->host = host_options(plan);
    session->guests = (struct vp_session_guests){plan, &session->host, &session->sources, say,
                                                 .machines = vp_plan_has_host(plan)};
    if (!share_out_events(session, err))
        vp_session_free(&session);
    return session;
}

bool vp_plan_check(const struct vp_plan *plan, struct vp_err *err)
{
    VP_SCOPED(vp_session_free) struct vp_session *session = vp_session_new(plan, NULL, err);
    return session != NULL;
}

/* Unless the whole system is recorded, there is a router only for guests that are there now, since it takes
 * the same privileges. */
static struct vp_router *new_router(const struct vp_session *session)
{
    const struct vp_plan *plan = session->plan;
    bool has_host = vp_plan_has_host(plan), is_root = geteuid() == 0;
    struct vp_router_options options = {has_host, !plan->no_exits, !plan->no_bpf,
                                        !plan->no_hold && !plan->no_stacks, plan->all_guests};
    VP_EACH (guest, &session->guests.list)
        if ((*guest)->spec.kind->new_router)
            return (*guest)->spec.kind->new_router(options);
    if (!plan->all_guests)
        return NULL;
    VP_FREED vp_found_guests running = {0};
    bool wanted = plan->scope == VP_PERF_SYSTEM || (has_host && is_root);
    if (!wanted)
        vp_discover_guests(plan->kinds, &running);
    VP_EACH (found, &running)
        wanted |= found->kind->new_router && (found->problem.kind == VP_E_NONE || is_root);
    for (const struct vp_guest_kind *const *kind = plan->kinds; wanted && *kind; kind++)
        if ((*kind)->new_router)
            return (*kind)->new_router(options);
    return NULL;
}

static bool add_source(struct vp_session *session, struct vp_source *source)
{
    if (source)
        vp_vec_push(&session->sources, source);
    return source != NULL;
}

static bool open_sources(struct vp_session *session, struct vp_err *err)
{
    const struct vp_plan *plan = session->plan;
    bool has_host = vp_plan_has_host(plan);
    vp_session_guests_choose(&session->guests);
    session->host.router = new_router(session);
    if (has_host && !add_source(session, plan->replay        ? vp_replay_source_open(plan->replay, err)
                                         : plan->lists_tasks ? vp_census_source_open(&plan->pids, err)
                                                             : vp_perf_source_open(&session->host, 0, err)))
        return false;
    VP_EACH (source, &session->hypervisors)
        add_source(session, *source);
    vp_vec_free(&session->hypervisors);
    if (!vp_session_guests_open(&session->guests, err))
        return false;
    if (has_host && !plan->lists_tasks)
        return true;
    if (session->host.router)
        return add_source(session, vp_perf_source_open(&session->host, 0, err));
    return !session->needs_events ||
           vp_fail(err, VP_E_USAGE, TIMER_REMEDY, "-e and -c apply to none of the guests that were found");
}

bool vp_session_open(struct vp_session *session, struct vp_err *err)
{
    const struct vp_plan *plan = session->plan;
    if ((plan->control_path && !vp_control_open(&session->control, plan->control_path, err)) ||
        (plan->command && !vp_workload_fork(&session->workload, plan->command, plan->command_stdio, err)))
        return false;
    if (plan->scope == VP_PERF_COMMAND) {
        vp_vec_push(&session->host.pids, (uint32_t)session->workload.child.pid);
        session->host.reaped = &session->workload.child.usage;
    }
    if (!open_sources(session, err))
        return false;
    VP_EACH (source, &session->sources)
        if ((*source)->ops->prepare && !(*source)->ops->prepare(*source, err) &&
            !(plan->awaits_guests && err->kind == VP_E_GONE && vp_relay_spec(*source)))
            return false;
    if (plan->all_guests && !plan->lists_tasks &&
        !add_source(session, vp_guest_finder_open(&session->guests, err)))
        return false;
    vp_session_guests_settle_names(&session->guests);
    return true;
}

char *vp_note_line(const char *machine, const struct vp_note *note)
{
    return vp_format("%s%s%s%s%s%s", machine ? "guest " : "", machine ? machine : "", machine ? ": " : "",
                     note->text, *note->remedy ? "; " : "", note->remedy);
}

static void say_note(void *context, const char *machine, const struct vp_note *note)
{
    VP_FREED char *line = vp_note_line(machine, note);
    ((struct vp_session *)context)->guests.say("%s", line);
}

static void say_counter(void *context, const struct vp_counter *counter)
{
    vp_say_function *say = ((struct vp_session *)context)->guests.say;
    VP_FREED char *rate = counter->period ? vp_format("every %" PRIu64 " events", counter->period)
                                          : vp_format("at %" PRIu64 " Hz", counter->frequency);
    if (counter->missed)
        say("%s shared the PMU's counters, and had one for %.0f%% of the time; its counts are scaled",
            counter->name, 100 - 100.0 * (double)counter->missed / VP_MILLION);
    else if (*counter->fallback_reason)
        say("sampling %s %s, in place of %s: %s", counter->name, rate, counter->requested,
            counter->fallback_reason);
    else
        say("sampling %s %s", counter->name, rate);
}

struct vp_recorder_options vp_session_recorder_options(struct vp_session *session)
{
    const struct vp_plan *plan = session->plan;
    bool has_counters = vp_plan_has_host(plan) || session->host.router;
    return (struct vp_recorder_options){
        .sources = &session->sources,
        .find_sources = plan->all_guests && !plan->lists_tasks ? vp_session_guests_find : NULL,
        .context = &session->guests,
        .output = -1,
        .event_log = -1,
        .duration = plan->duration,
        .workload = session->workload.child.pid ? &session->workload : NULL,
        .timer_frequency = has_counters ? 0 : session->guests.list.at[0]->spec.frequency,
        .timer_has_waits = session->host.counter_count > 0,
        .threads = (unsigned)plan->threads,
        .verbose = plan->verbose,
        .replays = plan->replay != NULL,
        .urgent = !plan->replay && !plan->all_guests && plan->guests.count == 0,
        .no_stacks = plan->no_stacks,
        .spares_jvms = plan->no_jvm_attach,
        .ranges = plan->ranges,
        .control = plan->control_path ? &session->control : NULL,
        .display = {session, say_note, say_counter, NULL},
    };
}

void vp_session_close(struct vp_session *session)
{
    VP_EACH (source, &session->hypervisors)
        add_source(session, *source);
    vp_vec_free(&session->hypervisors);
    VP_EACH (source, &session->sources)
        (*source)->ops->free(*source);
    vp_vec_free(&session->sources);
    vp_session_guests_free(&session->guests);
    if (session->host.router)
        session->host.router->free(session->host.router);
    session->host.router = NULL;
    if (session->control.path)
        vp_control_close(&session->control);
    session->control.path = NULL;
}

void vp_session_free(struct vp_session **session)
{
    if (!*session)
        return;
    vp_session_close(*session);
    vp_workload_abandon(&(*session)->workload);
    vp_vec_free(&(*session)->host.pids);
    free(*session);
    *session = NULL;
}
