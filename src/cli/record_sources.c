/* Opens a plan's sources, and follows the guests that come while it records. */
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/guest_kinds.h"
#include "cli/record_plan.h"
#include "cli/record_xen.h"
#include "source/replay/replay.h"
#include "source/xen/xen.h"

enum { MAX_GUESTS = 4096 };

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

static bool is_this_guest(const struct vp_planned_guest *planned, const struct vp_found_guest *found)
{
    if (planned->kind == found->kind && found->kind->follows_name && planned->source &&
        !planned->source->ended && strcmp(planned->found.name, found->name) == 0)
        return true;
    if (found->pid && planned->source && !planned->source->ended && planned->source->vmm == found->pid)
        return true;
    if (found->kind == &vp_xen_kind && planned->kind != found->kind &&
        vp_starts_with(planned->spec.target, "xen:")) {
        const char *domain = planned->spec.target + strlen("xen:"); /* it is active */
        return strcmp(domain, found->target) == 0 || strcmp(domain, found->name) == 0;
    }
    return !planned->gone && planned->kind == found->kind &&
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
    guest->spec.diverter = plan->host.diverter;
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
        VP_EACH (found, &running) {
            if (!is_this_guest(*guest, found))
                continue;
            runs = true;
            if (!(*guest)->spec.discovered)
                (*guest)->found = *found;
        }
        (*guest)->gone = !runs; /* its id may be given to another */
    }
    VP_EACH (found, &running) {
        bool known = false;
        VP_EACH (guest, &plan->guests)
            known |= is_this_guest(*guest, found);
        if (!known && plan->guests.count < MAX_GUESTS)
            add_found_guest(plan, found);
    }
    vp_vec_free(&running);
}

/* Without -a, only for guests that are there: it takes the privileges of -a. */
static struct vp_diverter *make_diverter(const struct vp_record_plan *plan)
{
    struct vp_diverter_options options = {plan->has_host, !plan->no_exits, !plan->no_bpf};
    VP_EACH (guest, &plan->guests)
        if ((*guest)->kind->divert)
            return (*guest)->kind->divert(options);
    if (!plan->all_guests)
        return NULL;
    vp_found_guests running = {0};
    bool wanted = plan->host.scope == VP_PERF_SYSTEM || (plan->has_host && geteuid() == 0);
    if (!wanted)
        vp_discover_guests(&running);
    VP_EACH (found, &running)
        wanted |= found->kind->divert && (found->problem.kind == VP_E_NONE || geteuid() == 0);
    vp_vec_free(&running);
    return wanted ? vp_divert_for_any_kind(options) : NULL;
}

static bool open_named_guest(struct vp_record_plan *plan, struct vp_planned_guest *guest, struct vp_err *err)
{
    guest->spec.diverter = plan->host.diverter;
    if (!add_source(plan, guest->kind->open(&guest->spec, plan->machines, err)))
        return false;
    guest->source = plan->sources.at[plan->sources.count - 1];
    VP_EACH (other, &plan->sources)
        if (*other != guest->source && guest->source->vmm && (*other)->vmm == guest->source->vmm)
            return vp_fail(err, VP_E_USAGE, "give it once", "the guest of process %u is given twice",
                           guest->source->vmm);
    return true;
}

bool vp_record_plan_open(struct vp_record_plan *plan, struct vp_err *err)
{
    if (plan->control_path && !vp_control_open(&plan->control, plan->control_path, err))
        return false;
    if (plan->command[0] && !vp_child_fork(&plan->child, plan->command, err))
        return false;
    if (plan->host.scope == VP_PERF_COMMAND)
        vp_vec_push(&plan->host.pids, (uint32_t)plan->child.pid);
    plan->host.diverter = make_diverter(plan);
    if (plan->has_host && !add_source(plan, plan->replay ? vp_replay_source_open(plan->replay, err)
                                                         : vp_perf_source_open(&plan->host, 0, err)))
        return false;
    if (!vp_record_open_xen(plan, err))
        return false;
    size_t first_named = plan->sources.count, named_count = plan->guests.count;
    VP_EACH (guest, &plan->guests)
        if (!open_named_guest(plan, *guest, err))
            return false;
    if (plan->all_guests)
        vp_record_plan_find_guests(plan);
    if (plan->machines == 0)
        return vp_fail(err, VP_E_GONE,
                       "see virtprof guests; or add -a, to record the host and the guests that start later",
                       "--all-guests finds no guest");
    if (!plan->has_host && !plan->host.diverter && vp_record_plan_needs_events(plan))
        return vp_fail(err, VP_E_USAGE, "guests other than KVM's are sampled by a timer: see --guest-freq",
                       "-e and -c apply to none of the guests that were found");
    if (!plan->has_host && plan->host.diverter && !add_source(plan, vp_perf_source_open(&plan->host, 0, err)))
        return false;
    VP_EACH (source, &plan->sources)
        if ((*source)->ops->prepare && !(*source)->ops->prepare(*source, err))
            return false;
    /* A name that the user gave stays as it is. */
    for (size_t i = named_count; i-- > 0;)
        if (!plan->guests.at[i]->spec.name)
            make_name_distinct(plan, plan->sources.at[first_named + i]);
    return true;
}

void vp_record_plan_close_sources(struct vp_record_plan *plan)
{
    VP_EACH (source, &plan->sources)
        (*source)->ops->free(*source);
    vp_vec_free(&plan->sources);
    if (plan->host.diverter)
        plan->host.diverter->free(plan->host.diverter);
    plan->host.diverter = NULL;
}
