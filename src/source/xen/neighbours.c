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
    for (uint32_t i = 0; i < count; i++) {
        uint64_t id = id_of(domain, i), last = vp_map_get(before, id), time = vcpus[i].cpu_time + 1;
        vp_map_put(&neighbours->times, id, time);
        if (last && time > last)
            vp_vec_push(&neighbours->all.uses,
                        (struct vp_neighbour_use){vcpus[i].cpu, id, time - last, 0, domain});
    }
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
    vp_neighbours_scanned(&neighbours->all, began);
}

void vp_xen_neighbours_update(struct vp_xen_neighbours *neighbours, const struct vp_xen *xen, uint64_t steal)
{
    if (vp_neighbours_are_stale(&neighbours->all, steal, vp_now()))
        scan(neighbours, xen);
}

void vp_xen_neighbours_blame(struct vp_xen_neighbours *neighbours, uint16_t domain,
                             const struct vp_xen_vcpu_info *vcpu, char cause[static VP_MAX_CAUSE])
{
    const struct vp_neighbour_use *use =
        vp_neighbours_draw(&neighbours->all, vcpu->cpu, id_of(domain, vcpu->vcpu));
    *cause = 0;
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

void vp_xen_neighbours_free(struct vp_xen_neighbours *neighbours)
{
    vp_vec_free(&neighbours->all.uses);
    vp_vec_free(&neighbours->domains);
    vp_map_free(&neighbours->times);
}
