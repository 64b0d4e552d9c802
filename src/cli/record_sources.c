/* Opens a plan's sources, and follows the guests that come while it records. */
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "cli/guest_finder.h"
#include "cli/guest_identity.h"
#include "cli/guest_kinds.h"
#include "cli/record_plan.h"
#include "cli/record_xen.h"
#include "source/kvm/kvm.h"
#include "source/replay/replay.h"
#include "source/xen/xen.h"

enum { MAX_GUESTS = 4096 };
#define LONGEST_RETRY (16 * VP_SECOND)
#define REFUSED_RETRY (300 * VP_SECOND)

static bool add_source(struct vp_record_plan *plan, struct vp_source *source)
{
    if (source)
        vp_vec_push(&plan->sources, source);
    plan->machines += source && !source->serves;
    return source != NULL;
}

static bool name_is_taken(const struct vp_record_plan *plan, const struct vp_source *source)
{
    bool taken = strcmp(source->name, "host") == 0;
    VP_EACH (other, &plan->sources)
        taken |= *other != source && strcmp((*other)->name, source->name) == 0;
    return taken;
}

/* Two guests may well call themselves the same. */
static void make_name_distinct(const struct vp_record_plan *plan, struct vp_source *source)
{
    VP_FREED char *own = vp_strdup(source->name);
    for (size_t number = 2; name_is_taken(plan, source); number++)
        snprintf(source->name, sizeof source->name, "%.50s-%zu", own, number);
}

static bool is_recorded(const struct vp_planned_guest *guest)
{
    return guest->source && !guest->source->ended;
}

/* For a KVM guest that is named by its monitor, and that --all-guests would have taken on the host's events.
 * Those give more, and leave none of its time with the host. NULL if it is no such guest. */
static struct vp_source *open_as_kvm(struct vp_record_plan *plan, struct vp_planned_guest *guest)
{
    if (!plan->all_guests || !guest->kind->pauses || !guest->spec.identity.pid || guest->spec.xen)
        return NULL;
    snprintf(guest->found.target, sizeof guest->found.target, "%u", guest->spec.identity.pid);
    struct vp_guest_spec spec = guest->spec;
    spec.kind = vp_kvm_kind.name;
    spec.target = guest->found.target;
    spec.frequency = plan->host.frequency ? (uint32_t)plan->host.frequency : spec.frequency;
    spec.is_connected = false;
    return vp_kvm_kind.open(&spec, plan->machines, &(struct vp_err){0});
}

static bool open_named(struct vp_record_plan *plan, struct vp_planned_guest *guest, struct vp_err *err)
{
    guest->spec.router = plan->host.router;
    guest->source = open_as_kvm(plan, guest);
    if (!guest->source)
        guest->source = guest->kind->open(&guest->spec, plan->machines, err);
    vp_guest_hang_up(guest);
    return add_source(plan, guest->source);
}

/* Never one that is named by a process id, which may have been given to another guest. */
static bool is_awaited(const struct vp_planned_guest *guest)
{
    return !guest->source && !guest->spec.discovered && guest->kind != &vp_kvm_kind;
}

/* A failure is the same as the last time, or shows in the source's own note. */
static void reopen(struct vp_record_plan *plan, struct vp_planned_guest *guest)
{
    bool is_taken = false;
    VP_EACH (other, &plan->guests)
        is_taken |= is_recorded(*other) && vp_guests_are_one(guest, *other);
    guest->spec.name = guest->spec.name || !guest->name[0] ? guest->spec.name : guest->name;
    if (is_taken)
        vp_guest_hang_up(guest);
    else
        open_named(plan, guest, &(struct vp_err){0});
    guest->patience = VP_MIN(2 * guest->patience + VP_SECOND / 2, LONGEST_RETRY);
    guest->retry_at = vp_now() + guest->patience;
}

/* A named guest that comes back keeps its name and options, even if --all-guests sees it first. */
static bool reopen_as_named(struct vp_record_plan *plan, const struct vp_found_guest *found)
{
    struct vp_guest_identity identity = vp_identity_of_found(found);
    VP_EACH (guest, &plan->guests) {
        if (!is_awaited(*guest))
            continue;
        vp_guest_identify(*guest);
        bool is_it = vp_identity_equal(&(*guest)->spec.identity, &identity);
        if (is_it || (*guest)->spec.is_connected)
            reopen(plan, *guest);
        if (is_it && (*guest)->source)
            return true;
    }
    return false;
}

static bool is_this_guest(const struct vp_planned_guest *planned, const struct vp_found_guest *found)
{
    struct vp_guest_identity identity = vp_identity_of_found(found);
    if (is_recorded(planned) && vp_identity_equal(&planned->spec.identity, &identity))
        return true;
    if (found->kind == &vp_xen_kind && planned->kind != found->kind &&
        vp_starts_with(planned->spec.target, "xen:")) {
        const char *domain = planned->spec.target + strlen("xen:"); /* it is active */
        return strcmp(domain, found->target) == 0 || strcmp(domain, found->name) == 0;
    }
    return !planned->gone && !is_awaited(planned) && planned->kind == found->kind &&
           (strcmp(planned->spec.target, found->target) == 0 ||
            (!planned->spec.discovered && strcmp(planned->spec.target, found->name) == 0));
}

static void refuse(const struct vp_guest_spec *spec, struct vp_relay_link link)
{
    vp_relay_refuse(link, &spec->discovered->problem);
}

static void add_found_guest(struct vp_record_plan *plan, const struct vp_found_guest *found)
{
    struct vp_planned_guest *guest = vp_record_plan_add_guest(plan, found->kind);
    guest->found = *found;
    guest->spec.target = guest->found.target;
    guest->spec.name = found->name[0] ? guest->found.name : NULL;
    guest->spec.discovered = &guest->found;
    guest->spec.identity = vp_identity_of_found(found);
    guest->spec.router = plan->host.router;
    uint32_t machine = plan->machines;
    struct vp_err *problem = &guest->found.problem;
    struct vp_source *source =
        problem->kind == VP_E_NONE ? found->kind->open(&guest->spec, machine, problem) : NULL;
    /* It still gets its row, with the reason. */
    struct vp_err err;
    if (!source && !(source = vp_relay_open(&guest->spec, refuse, machine, &err))) {
        vp_print_error(&err);
        return;
    }
    guest->source = source;
    add_source(plan, source);
    make_name_distinct(plan, source);
}

void vp_record_plan_find_guests(void *context)
{
    struct vp_record_plan *plan = context;
    vp_found_guests running = {0};
    vp_discover_guests(&running);
    VP_EACH (guest, &plan->guests) {
        bool runs = false;
        VP_EACH (found, &running)
            runs |= is_this_guest(*guest, found);
        (*guest)->gone = !runs; /* its id may be given to another */
    }
    VP_EACH (found, &running) {
        bool known = false;
        VP_EACH (guest, &plan->guests)
            known |= is_this_guest(*guest, found);
        if (!known && !reopen_as_named(plan, found) && plan->guests.count < MAX_GUESTS)
            add_found_guest(plan, found);
    }
    vp_vec_free(&running);
}

static void free_ended_source(struct vp_record_plan *plan, struct vp_planned_guest *guest)
{
    size_t kept = 0;
    snprintf(guest->name, sizeof guest->name, "%s", guest->source->name);
    VP_EACH (source, &plan->sources) {
        if (*source == guest->source)
            (*source)->ops->free(*source);
        else
            plan->sources.at[kept++] = *source;
    }
    plan->sources.count = kept;
    guest->source = NULL;
}

static bool may_repeat_guests(const struct vp_record_plan *plan)
{
    return plan->all_guests || plan->guests.count > 1;
}

void vp_record_plan_renew_guests(struct vp_record_plan *plan, void (*forget)(void *context, uint32_t machine),
                                 void *context)
{
    uint64_t now = vp_now();
    size_t kept = 0;
    VP_EACH (each, &plan->guests) {
        struct vp_planned_guest *guest = *each;
        if (guest->source && guest->source->ended && !guest->source->pinned) {
            forget(context, guest->source->machine);
            free_ended_source(plan, guest);
            guest->patience = now > guest->retry_at + VP_SECOND * 3 ? 0 : guest->patience;
            guest->retry_at = guest->spec.discovered ? now + REFUSED_RETRY : guest->retry_at;
        }
        if (!guest->source && guest->spec.discovered && (guest->gone || now >= guest->retry_at))
            free(guest);
        else
            plan->guests.at[kept++] = guest;
    }
    plan->guests.count = kept;
    VP_EACH (guest, &plan->guests) {
        if (!is_awaited(*guest) || now < (*guest)->retry_at)
            continue;
        if (may_repeat_guests(plan))
            vp_guest_identify(*guest);
        reopen(plan, *guest);
    }
    if (plan->all_guests)
        vp_record_plan_find_guests(plan);
}

/* Without -a, only for guests that are there: it takes the privileges of -a. */
static struct vp_router *make_router(const struct vp_record_plan *plan)
{
    struct vp_router_options options = {plan->has_host, !plan->no_exits, !plan->no_bpf, plan->all_guests};
    VP_EACH (guest, &plan->guests)
        if ((*guest)->kind->new_router)
            return (*guest)->kind->new_router(options);
    if (!plan->all_guests)
        return NULL;
    vp_found_guests running = {0};
    bool wanted = plan->host.scope == VP_PERF_SYSTEM || (plan->has_host && geteuid() == 0);
    if (!wanted)
        vp_discover_guests(&running);
    VP_EACH (found, &running)
        wanted |= found->kind->new_router && (found->problem.kind == VP_E_NONE || geteuid() == 0);
    vp_vec_free(&running);
    return wanted ? vp_router_for_any_kind(options) : NULL;
}

static bool open_named_guest(struct vp_record_plan *plan, struct vp_planned_guest *guest, struct vp_err *err)
{
    if (open_named(plan, guest, err))
        return true;
    bool may_come = plan->awaits_guests && plan->has_host && err->kind == VP_E_GONE && is_awaited(guest);
    if (may_come)
        vp_say("waiting for a guest: %s", err->cause);
    return may_come;
}

bool vp_record_plan_open(struct vp_record_plan *plan, struct vp_err *err)
{
    if (plan->control_path && !vp_control_open(&plan->control, plan->control_path, err))
        return false;
    if (plan->command[0] && !vp_workload_fork(&plan->workload, plan->command, err))
        return false;
    if (plan->host.scope == VP_PERF_COMMAND) {
        vp_vec_push(&plan->host.pids, (uint32_t)plan->workload.child.pid);
        plan->host.reaped = &plan->workload.child.usage;
    }
    if (may_repeat_guests(plan))
        vp_record_plan_merge_guests(plan);
    plan->host.router = make_router(plan);
    if (plan->has_host && !add_source(plan, plan->replay ? vp_replay_source_open(plan->replay, err)
                                                         : vp_perf_source_open(&plan->host, 0, err)))
        return false;
    if (!vp_record_open_xen(plan, err))
        return false;
    size_t named_count = plan->guests.count;
    VP_EACH (guest, &plan->guests)
        if (!open_named_guest(plan, *guest, err))
            return false;
    if (plan->all_guests)
        vp_record_plan_find_guests(plan);
    if (plan->machines == 0)
        return vp_fail(err, VP_E_GONE,
                       "see virtprof guests; or add -a, to record the host and the guests that start later",
                       "--all-guests finds no guest");
    if (!plan->has_host && !plan->host.router && vp_record_plan_needs_events(plan))
        return vp_fail(err, VP_E_USAGE, "guests other than KVM's are sampled by a timer: see --guest-freq",
                       "-e and -c apply to none of the guests that were found");
    if (!plan->has_host && plan->host.router && !add_source(plan, vp_perf_source_open(&plan->host, 0, err)))
        return false;
    VP_EACH (source, &plan->sources)
        if ((*source)->ops->prepare && !(*source)->ops->prepare(*source, err) &&
            !(plan->awaits_guests && err->kind == VP_E_GONE && vp_relay_spec(*source)))
            return false;
    if (plan->all_guests && !add_source(plan, vp_guest_finder_open(plan, err)))
        return false;
    /* A name that the user gave stays as it is. */
    for (size_t i = named_count; i-- > 0;)
        if (!plan->guests.at[i]->spec.name && plan->guests.at[i]->source)
            make_name_distinct(plan, plan->guests.at[i]->source);
    return true;
}

struct vp_recorder_options vp_record_plan_recorder_options(struct vp_record_plan *plan)
{
    return (struct vp_recorder_options){
        .sources = &plan->sources,
        .find_sources = plan->all_guests ? vp_record_plan_find_guests : NULL,
        .context = plan,
        .output = -1,
        .event_log = -1,
        .duration = plan->duration,
        .workload = plan->workload.child.pid ? &plan->workload : NULL,
        .timer_frequency = plan->has_host || plan->host.router ? 0 : plan->guests.at[0]->spec.frequency,
        .threads = (unsigned)plan->threads,
        .verbose = plan->verbose,
        .replays = plan->replay != NULL,
        .spares_jvms = plan->no_jvm_attach,
        .ranges = &plan->mappings.ranges,
        .control = plan->control_path ? &plan->control : NULL,
    };
}

void vp_record_plan_close_sources(struct vp_record_plan *plan)
{
    VP_EACH (source, &plan->sources)
        (*source)->ops->free(*source);
    vp_vec_free(&plan->sources);
    VP_EACH (guest, &plan->guests)
        vp_guest_hang_up(*guest);
    if (plan->host.router)
        plan->host.router->free(plan->host.router);
    plan->host.router = NULL;
}
