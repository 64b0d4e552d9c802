#include "source/xen/request.h"

#include "perfabi/event_names.h"
#include "perfabi/proof.h"
#include "source/xen/hypercall.h"
#include "source/xen/hypervisor.h"

static bool is_cycles(const char *name)
{
    return strcmp(name, "cycles") == 0 || strcmp(name, "cpu-cycles") == 0;
}

static bool add_event(struct vp_xen_options *xen, const char *typed, uint64_t period, struct vp_err *err)
{
    if (xen->event_count == VP_XENOPROF_MAX_COUNTERS)
        return vp_fail(err, VP_E_USAGE, NULL, "Xenoprof has at most %d counters", VP_XENOPROF_MAX_COUNTERS);
    struct vp_xenoprof_event *event = &xen->events[xen->event_count++];
    VP_FREED char *text = vp_strdup(typed);
    vp_perf_counter_respell(text);
    if (!vp_xenoprof_parse_event(text, period, event, err))
        return false;
    for (const struct vp_xenoprof_event *other = xen->events; other < event; other++)
        if (strcmp(other->name, event->name) == 0)
            return vp_fail(err, VP_E_USAGE, "give it once", "%s is given twice", event->name);
    return true;
}

/* Without the vPMU, dom0 has no counters but Xenoprof's. Cycles also stay with the host, as its timer. */
static bool take_events(struct vp_xen_options *xen, struct vp_hypervisor_request *request,
                        bool in_place_of_perf, struct vp_err *err)
{
    bool cycles = *request->event_count == 0;
    size_t kept = 0, prefix = strlen(VP_XENOPROF_PREFIX);
    for (size_t i = 0; i < *request->event_count; i++) {
        const char *name = request->events[i];
        bool prefixed = strncasecmp(name, VP_XENOPROF_PREFIX, prefix) == 0;
        cycles |= is_cycles(name);
        if (prefixed || (in_place_of_perf && !is_cycles(name) && vp_xenoprof_knows_event(name))) {
            if (!add_event(xen, name + (prefixed ? prefix : 0), request->period, err))
                return false;
        } else if (request->has_host || !in_place_of_perf || !is_cycles(name)) {
            request->events[kept++] = name;
        }
    }
    *request->event_count = kept;
    xen->first_event = (uint32_t)VP_MAX(kept, request->records_waits && !request->has_host ? 2u : 1u);
    xen->optional = xen->event_count == 0;
    /* The user did not ask Xenoprof for cycles, so a period that it cannot take is no error. */
    size_t asked = xen->event_count;
    if (cycles && in_place_of_perf && !add_event(xen, "cycles", request->period, &(struct vp_err){0}))
        xen->event_count = asked;
    return true;
}

static bool host_has_counters(const struct vp_hypervisor_request *request)
{
    struct vp_perf_counter counter;
    for (size_t i = 0; request->has_host && i < VP_MAX(*request->event_count, 1u); i++)
        if (vp_perf_counter_choose(*request->event_count ? request->events[i] : "cycles",
                                   (struct vp_choice){0}, &counter, NULL, &(struct vp_err){0}) &&
            vp_perf_counter_is_hardware(&counter))
            return true;
    return false;
}

bool vp_xen_open_hypervisor(struct vp_hypervisor_request *request, struct vp_err *err)
{
    struct vp_xen_options xen = {.callers = request->options.callers,
                                 .symbols = request->options.symbols,
                                 .whole_host = request->whole_host,
                                 .sources = request->sources,
                                 .kind = request->kind};
    bool records_domains = request->has_guests || request->whole_host, is_dom0 = vp_xen_is_dom0();
    bool may_count = records_domains && !request->options.spares_counters;
    if (!take_events(&xen, request, may_count && is_dom0 && vp_xen_vpmu() == VP_VPMU_OFF, err))
        return false;
    if (!xen.optional && !may_count)
        return vp_fail(err, VP_E_USAGE, "add -a, --all-guests or --guest xen:DOMAIN, and no --no-xenoprof",
                       "%s is counted by Xenoprof, for whole domains", xen.events[0].name);
    if (request->replays)
        return true;
    if (!is_dom0)
        return (xen.optional && !xen.symbols) ||
               vp_xen_need_dom0("run virtprof in dom0; for Xen in QEMU, add xen=FILE to --guest qemu:", err);
    request->counts_events = xen.event_count > 0;
    request->samples_host_kernel = records_domains;
    xen.host_has_counters = vp_xen_vpmu() >= VP_VPMU_HV && host_has_counters(request);
    return (!records_domains && !xen.host_has_counters && !xen.symbols) ||
           (request->source = vp_xen_source_open(&xen, err));
}
