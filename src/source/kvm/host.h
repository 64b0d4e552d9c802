/* host.h: what the KVM guests of one recording share: the host's events, and the BPF programs on them. */
#pragma once

#include "base/map.h"
#include "relay/neighbours.h"
#include "source/kvm/programs.h"
#include "stream/router.h"

struct vp_kvm_counter {
    struct vp_routed_counter facts;
    bool without_programs; /* its samples of guests come through perf's ring, as bare addresses */
    bool replaced;         /* by a clock */
};

struct vp_kvm_host {
    struct vp_router router;
    bool is_recorded;                /* the host is a machine of the profile */
    struct vp_kvm_programs programs; /* `bpf` is NULL if they cannot be had, */
    struct vp_err why_not;           /* and this is why */
    VP_VEC(struct vp_kvm_counter) counters;
    struct vp_map owners;    /* from a VMM's pid to the sink of its guest, which enters and removes it */
    struct vp_map served;    /* from any other pid to that of the VMM that it works for, plus one */
    struct vp_map strangers; /* the pids that have run a guest without a source, and were looked for */
    uint64_t forget_at;      /* both, since a pid may be given to another process */
    struct vp_host_neighbours neighbours;
};

/* NULL unless KVM is loaded. */
struct vp_router *vp_kvm_host_new(struct vp_router_options options);
