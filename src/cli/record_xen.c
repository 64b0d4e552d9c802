#include "cli/record_xen.h"

#include "base/text.h"
#include "perfabi/proof.h"
#include "source/xen/hypercall.h"
#include "source/xen/xen.h"

static bool records_domains(const struct vp_record_plan *plan)
{
    bool any = plan->all_guests || plan->xen.whole_host;
    VP_EACH (guest, &plan->guests)
        any |= (*guest)->kind == &vp_xen_kind;
    return any;
}

static bool is_cycles(const char *name)
{
    return strcmp(name, "cycles") == 0 || strcmp(name, "cpu-cycles") == 0;
}

static bool add_event(struct vp_record_plan *plan, const char *text, struct vp_err *err)
{
    struct vp_xen_options *xen = &plan->xen;
    if (xen->event_count == VP_XENOPROF_MAX_COUNTERS)
        return vp_fail(err, VP_E_USAGE, NULL, "Xenoprof has at most %d counters", VP_XENOPROF_MAX_COUNTERS);
    struct vp_xenoprof_event *event = &xen->events[xen->event_count++];
    if (!vp_xenoprof_parse_event(text, plan->period, event, err))
        return false;
    for (const struct vp_xenoprof_event *other = xen->events; other < event; other++)
        if (strcmp(other->name, event->name) == 0)
            return vp_fail(err, VP_E_USAGE, "give it once", "%s is given twice", event->name);
    return true;
}

/* Without the vPMU, dom0 has no counters but Xenoprof's. Cycles also stay with the host, as its timer. */
static bool take_events(struct vp_record_plan *plan, bool in_place_of_perf, struct vp_err *err)
{
    struct vp_perf_options *host = &plan->host;
    bool cycles = host->counter_count == 0;
    size_t kept = 0;
    for (size_t i = 0; i < host->counter_count; i++) {
        const char *name = host->counters[i];
        bool prefixed = vp_starts_with(name, VP_XENOPROF_PREFIX);
        cycles |= is_cycles(name);
        if (prefixed || (in_place_of_perf && !is_cycles(name) && vp_xenoprof_knows_event(name))) {
            if (!add_event(plan, name + (prefixed ? strlen(VP_XENOPROF_PREFIX) : 0), err))
                return false;
        } else if (plan->has_host || !in_place_of_perf || !is_cycles(name)) {
            host->counters[kept++] = name;
        }
    }
    host->counter_count = kept;
    plan->xen.optional = plan->xen.event_count == 0;
    /* They were not asked of Xenoprof, so a period that it cannot take is no error. */
    size_t asked = plan->xen.event_count;
    if (cycles && in_place_of_perf && !add_event(plan, "cycles", &(struct vp_err){0}))
        plan->xen.event_count = asked;
    return true;
}

bool vp_record_plan_xen(struct vp_record_plan *plan, struct vp_err *err)
{
    struct vp_xen_options *xen = &plan->xen;
    xen->whole_host =
        plan->has_host && !plan->replay && plan->host.scope == VP_PERF_SYSTEM && !plan->cpu_list;
    VP_EACH (guest, &plan->guests) {
        if ((*guest)->kind == &vp_xen_kind && (*guest)->spec.xen) {
            xen->symbols = (*guest)->spec.xen;
            (*guest)->spec.xen = NULL; /* it is the Xen around the guest, not one inside it */
        }
    }
    bool in_place_of_perf =
        !plan->no_xenoprof && records_domains(plan) && vp_xen_is_dom0() && vp_xen_vpmu() == VP_VPMU_OFF;
    if (!take_events(plan, in_place_of_perf, err))
        return false;
    if (!xen->optional && (plan->no_xenoprof || !records_domains(plan)))
        return vp_fail(err, VP_E_USAGE, "add -a, --all-guests or --guest xen:DOMAIN, and no --no-xenoprof",
                       "%s is counted by Xenoprof, for whole domains", xen->events[0].name);
    if (plan->no_stacks)
        xen->callers = 0;
    plan->host.all_kernel_names = records_domains(plan) && vp_xen_is_dom0();
    xen->first_event = (uint32_t)VP_MAX(plan->host.counter_count, 1u);
    xen->sources = &plan->sources;
    return true;
}

static bool host_has_counters(const struct vp_record_plan *plan)
{
    const struct vp_perf_options *host = &plan->host;
    struct vp_perf_counter counter;
    for (size_t i = 0; plan->has_host && i < VP_MAX(host->counter_count, 1u); i++)
        if (vp_perf_counter_choose(host->counter_count ? host->counters[i] : "cycles", (struct vp_choice){0},
                                   &counter, NULL, &(struct vp_err){0}) &&
            vp_perf_counter_is_hardware(&counter))
            return true;
    return false;
}

bool vp_record_open_xen(struct vp_record_plan *plan, struct vp_err *err)
{
    struct vp_xen_options *xen = &plan->xen;
    if (plan->replay)
        return true;
    if (!vp_xen_is_dom0())
        return (xen->optional && !xen->symbols) ||
               vp_fail(err, VP_E_UNSUPPORTED,
                       "run virtprof in dom0; for Xen in QEMU, add xen=FILE to --guest qemu:",
                       "this machine is not a Xen dom0");
    xen->host_has_counters = vp_xen_vpmu() >= VP_VPMU_HV && host_has_counters(plan);
    if (!records_domains(plan) && !xen->host_has_counters && !xen->symbols)
        return true;
    struct vp_source *source = vp_xen_source_open(xen, err);
    if (source)
        vp_vec_push(&plan->sources, source);
    return source != NULL;
}
