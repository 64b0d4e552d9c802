/* no_kicks.h: in place of kick.h, for a CPU whose KVM has saved what a sample needs by the time it is taken.
 */
#pragma once

#include "source/kvm/bpf/send.h"

#define UNUSED __attribute__((unused))

static inline enum kick kick(struct vp_kvm_vcpu *thread UNUSED, struct vp_kvm_claim *claim UNUSED,
                             uint64_t tag UNUSED)
{
    return NO_KICKS;
}

static inline bool take_synced_state(struct capturer *capturer UNUSED, struct vp_kvm_vcpu *thread UNUSED)
{
    return false;
}
