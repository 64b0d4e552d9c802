/* chains.h: the host's kernel stacks that perf leaves out. On some CPUs it calls every sample in KVM_RUN the
 * guest's. The sample's BPF program knows better, and follows the host's frame pointers. What it finds comes
 * by a ring of its own, and is put back into perf's sample here. All zero is empty. */
#pragma once

#include "base/memory.h"
#include "perfabi/bpf_ring.h"
#include "source/kvm/shared.h"
#include "stream/event.h"

struct vp_kvm_chains {
    struct vp_bpf_ring ring; /* of struct vp_kvm_chain, cut to size */
    VP_VEC(struct vp_kvm_chain_queue {
        VP_VEC(struct vp_kvm_chain *) all; /* by time; NULL once it is used */
        size_t first;                      /* those before it are gone */
    })
    by_cpu;
    struct vp_kvm_chain *lent;
};

/* For a raw sample of the host. Each CPU's come in their order. The chain lasts until the next call. */
void vp_kvm_chains_restore(struct vp_kvm_chains *chains, struct vp_event *sample);
void vp_kvm_chains_free(struct vp_kvm_chains *chains);
