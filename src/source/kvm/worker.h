/* worker.h: a KVM guest's probe. It keeps the BPF programs told of the guest's RAM and capture programs, and
 * passes the snapshots in the guest's ring on to the sandboxed reader. */
#pragma once

#include "perfabi/bpf_ring.h"
#include "relay/relay.h"
#include "source/kvm/programs.h"

struct vp_kvm_orders {
    struct vp_guest_spec spec; /* first: the worker is given a pointer to it */
    uint32_t pid, vcpus;
    bool has_programs;
    struct vp_kvm_handles handles;
    struct vp_bpf_ring ring; /* of struct vp_snapshot, cut to size */
};

extern const struct vp_hv_ops vp_kvm_ops;
const char *vp_kvm_method(bool has_programs);
