/* neighbours.h: why a vCPU that has not blocked does not run. Xen does not tell. If other domains have had
 * its CPU, it is they. */
#pragma once

#include "relay/neighbours.h"
#include "source/xen/hypercall.h"
#include "source/xen/store.h"

/* Of late, with older times fading. All zero is new. */
struct vp_xen_wait {
    double others_ran, waited;
    uint64_t scanned, unscanned; /* the last scan that is in those; and the wait since then */
    double steal_due;            /* the fraction of a sample that is yet to be called steal */
};

/* All zero is new. */
struct vp_xen_neighbours {
    struct vp_neighbours all;
    struct vp_map times; /* by domain and vCPU, plus one */
    vp_xen_list domains;
    uint64_t listed;
    uint16_t own_id;
    bool is_capped, is_hvm; /* the domain with that id, at the last scan */
};

/* For that much more steal. */
void vp_xen_neighbours_update(struct vp_xen_neighbours *neighbours, const struct vp_xen *xen, uint16_t domain,
                              uint64_t steal);
/* For a wait of that length, of one of that domain's vCPUs. */
struct vp_standstill vp_xen_explain_wait(struct vp_xen_neighbours *neighbours,
                                         const struct vp_xen_vcpu_info *vcpu, struct vp_xen_wait *wait,
                                         uint64_t length);
void vp_xen_neighbours_free(struct vp_xen_neighbours *neighbours);
