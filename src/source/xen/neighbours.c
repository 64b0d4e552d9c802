#include "source/xen/neighbours.h"

#include <stdio.h>

#include "base/clock.h"
#include "capture/snapshot.h"

#define LIST_INTERVAL (5 * VP_SECOND)

static uint64_t id_of(uint16_t domain, uint32_t vcpu)
{
    return (uint64_t)domain << 32 | vcpu;
}

static void scan_domain(struct vp_xen_neighbours *neighbours, const struct vp_xen *xen, uint16_t domain,
                        const struct vp_map *before)
{
    struct vp_xen_domain_info info;
    uint32_t count =
        vp_xen_get_domain(xen, domain, &info) ? VP_MIN(info.last_vcpu + 1, (uint32_t)VP_MAX_VCPUS) : 0;
    VP_FREED struct vp_xen_vcpu_info *vcpus = vp_alloc(count, sizeof *vcpus);
    vp_xen_get_vcpus(xen, domain, count, vcpus);
    if (domain == neighbours->own_id && count > 0)
        neighbours->is_hvm = info.flags & VP_XEN_HVM;
    for (uint32_t i = 0; i < count; i++) {
        uint64_t id = id_of(domain, i), last = vp_map_get(before, id), time = vcpus[i].cpu_time + 1;
        vp_map_put(&neighbours->times, id, time);
        if (last && time > last)
            vp_vec_push(&neighbours->all.uses,
                        (struct vp_neighbour_use){vcpus[i].cpu, id, time - last, 0, domain});
    }
}

static bool has_cap(const struct vp_xen *xen, uint16_t domain)
{
    for (uint32_t scheduler = VP_XEN_CREDIT2; scheduler >= VP_XEN_CREDIT; scheduler--) {
        struct vp_xen_domctl call = {VP_XEN_SCHEDULE, 0, domain,
                                     .schedule = {.scheduler = scheduler, .command = VP_XEN_SCHEDULE_GET}};
        if (vp_xen_domctl(xen, &call))
            return call.schedule.cap != 0;
    }
    return false;
}

static void scan(struct vp_xen_neighbours *neighbours, const struct vp_xen *xen)
{
    if (!neighbours->listed || vp_now() - neighbours->listed >= LIST_INTERVAL) {
        neighbours->domains.count = 0;
        vp_vec_push(&neighbours->domains, (struct vp_xen_listed){0, "dom0"});
        vp_xen_list_domains(&neighbours->domains, &(struct vp_err){0});
        neighbours->listed = vp_now();
    }
    uint64_t began = vp_clock(CLOCK_THREAD_CPUTIME_ID);
    VP_SCOPED(vp_map_free) struct vp_map before = neighbours->times;
    neighbours->times = (struct vp_map){0};
    neighbours->all.uses.count = 0;
    VP_EACH (domain, &neighbours->domains)
        scan_domain(neighbours, xen, domain->id, &before);
    neighbours->is_capped = has_cap(xen, neighbours->own_id);
    vp_neighbours_scanned(&neighbours->all, began);
}

void vp_xen_neighbours_update(struct vp_xen_neighbours *neighbours, const struct vp_xen *xen, uint16_t domain,
                              uint64_t steal)
{
    neighbours->own_id = domain;
    if (vp_neighbours_are_stale(&neighbours->all, steal, vp_now()))
        scan(neighbours, xen);
}

/* Waits are known only from samples, so a share that is nearly whole counts as whole. */
static bool is_steal(const struct vp_xen_neighbours *neighbours, const struct vp_xen_vcpu_info *vcpu,
                     struct vp_xen_wait *wait, uint64_t length)
{
    const double kept = 0.85, nearly_whole = 0.7;
    if (neighbours->all.has_compared && wait->scanned != neighbours->all.scanned) {
        wait->others_ran *= kept;
        VP_EACH (use, &neighbours->all.uses)
            if (use->cpu == vcpu->cpu && use->id != id_of(neighbours->own_id, vcpu->vcpu))
                wait->others_ran += (double)use->ran;
        wait->waited = kept * wait->waited + (double)wait->unscanned;
        wait->scanned = neighbours->all.scanned;
        wait->unscanned = 0;
    }
    wait->unscanned += length;
    wait->steal_due += wait->others_ran >= nearly_whole * wait->waited ? 1 : wait->others_ran / wait->waited;
    bool due = wait->steal_due >= 1;
    wait->steal_due -= due;
    return due;
}

static void blame(struct vp_xen_neighbours *neighbours, const struct vp_xen_vcpu_info *vcpu,
                  char cause[static VP_MAX_CAUSE])
{
    uint16_t domain = neighbours->own_id;
    const struct vp_neighbour_use *use =
        vp_neighbours_draw(&neighbours->all, vcpu->cpu, id_of(domain, vcpu->vcpu));
    VP_EACH (other, &neighbours->domains) {
        if (!use || other->id != use->owner)
            continue;
        if (other->id == 0 || other->id == domain)
            snprintf(cause, VP_MAX_CAUSE, other->id ? "[its other vCPUs]" : "[dom0]");
        else if (other->name[0])
            snprintf(cause, VP_MAX_CAUSE, "[guest %s]", other->name);
        else
            snprintf(cause, VP_MAX_CAUSE, "[guest %u]", other->id);
    }
}

struct vp_standstill vp_xen_explain_wait(struct vp_xen_neighbours *neighbours,
                                         const struct vp_xen_vcpu_info *vcpu, struct vp_xen_wait *wait,
                                         uint64_t length)
{
    struct vp_standstill out = {.mode = VP_MODE_STEAL};
    if (is_steal(neighbours, vcpu, wait, length))
        blame(neighbours, vcpu, out.cause);
    else if (neighbours->is_capped)
        out = (struct vp_standstill){VP_MODE_THROTTLED, "[its cap in Xen's scheduler]"};
    else if (neighbours->is_hvm)
        out = (struct vp_standstill){VP_MODE_HOST_BLOCKED, "[its device model, or Xen]"};
    return out;
}

void vp_xen_neighbours_free(struct vp_xen_neighbours *neighbours)
{
    vp_vec_free(&neighbours->all.uses);
    vp_vec_free(&neighbours->domains);
    vp_map_free(&neighbours->times);
}
