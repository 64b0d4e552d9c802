/* neighbours.h: which domains have had the CPU that a vCPU waits for. */
#pragma once

#include "relay/neighbours.h"
#include "source/xen/hypercall.h"
#include "source/xen/store.h"

/* All zero is new. */
struct vp_xen_neighbours {
    struct vp_neighbours all;
    struct vp_map times; /* by domain and vCPU, plus one */
    vp_xen_list domains;
    uint64_t listed;
};

/* For that much more steal. */
void vp_xen_neighbours_update(struct vp_xen_neighbours *neighbours, const struct vp_xen *xen, uint64_t steal);
/* Writes who had the vCPU's CPU, or "". */
void vp_xen_neighbours_blame(struct vp_xen_neighbours *neighbours, uint16_t domain,
                             const struct vp_xen_vcpu_info *vcpu, char cause[static VP_MAX_CAUSE]);
void vp_xen_neighbours_free(struct vp_xen_neighbours *neighbours);
