/* Opens a plan's sources, and follows the guests that come while it records. */
#include <string.h>

#include "cli/guest_kinds.h"
#include "cli/record_plan.h"
#include "source/replay/replay.h"

enum { MAX_GUESTS = 4096 };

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
    uint32_t machine = (uint32_t)plan->sources.count;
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

bool vp_record_plan_open(struct vp_record_plan *plan, struct vp_err *err)
{
    if (plan->command[0] && !vp_child_fork(&plan->child, plan->command, err))
        return false;
    if (plan->host.scope == VP_PERF_COMMAND)
        vp_vec_push(&plan->host.pids, (uint32_t)plan->child.pid);
    if (plan->has_host && !add_source(plan, plan->replay ? vp_replay_source_open(plan->replay, err)
                                                         : vp_perf_source_open(&plan->host, 0, err)))
        return false;
    size_t named_count = plan->guests.count;
    VP_EACH (guest, &plan->guests) {
        if (!add_source(plan, (*guest)->kind->open(&(*guest)->spec, (uint32_t)plan->sources.count, err)))
            return false;
        (*guest)->source = plan->sources.at[plan->sources.count - 1];
    }
    if (plan->all_guests)
        vp_record_plan_find_guests(plan);
    if (plan->sources.count == 0)
        return vp_fail(err, VP_E_GONE,
                       "see virtprof guests; or add -a, to record the host and the guests that start later",
                       "--all-guests finds no guest");
    VP_EACH (source, &plan->sources)
        if ((*source)->ops->prepare && !(*source)->ops->prepare(*source, err))
            return false;
    /* A name that the user gave stays as it is. */
    for (size_t i = named_count; i-- > 0;)
        if (!plan->guests.at[i]->spec.name)
            make_name_distinct(plan, plan->sources.at[plan->has_host + i]);
    return true;
}

void vp_record_plan_close_sources(struct vp_record_plan *plan)
{
    VP_EACH (source, &plan->sources)
        (*source)->ops->free(*source);
    vp_vec_free(&plan->sources);
}
