/* orders.h: what the recorder gives a KVM guest's probe. */
#pragma once

#include "perfabi/bpf_ring.h"
#include "relay/relay.h"
#include "source/kvm/programs.h"
#include "source/kvm/vmm.h"

enum vp_kvm_method {
    VP_KVM_BY_BPF, /* it sees all the registers */
    VP_KVM_BY_KICKS,
    VP_KVM_BY_HOLDS,
    VP_KVM_BY_HOLDS_ALONE, /* without BPF */
    VP_KVM_BY_FRAME_POINTERS,
    VP_KVM_BY_ADDRESSES,
};

struct vp_kvm_orders {
    struct vp_guest_spec spec; /* first: the worker is given a pointer to it */
    struct vp_vmm vmm;
    bool has_programs;
    bool may_stop;             /* a vCPU, for registers that are wanted and not to be had otherwise */
    enum vp_kvm_method method; /* unless the probe meets an obstacle */
    struct vp_kvm_handles handles;
    struct vp_bpf_ring ring; /* of struct vp_snapshot, cut to size */
};
