/* sync.h: asks KVM to copy a vCPU's registers to its `kvm_run` page whenever it returns to the VMM. That
 * request is all that virtprof ever writes to a VMM. A mark beside it tells it from the VMM's own, even after
 * virtprof was killed. */
#pragma once

#include <linux/kvm.h>

#include "base/memory.h"

/* All zero but for the pid is new. */
struct vp_kvm_sync {
    uint32_t pid;
    VP_VEC(struct vp_kvm_run_page {
        uint64_t address;
        uint32_t id;
    })
    pages;
};

enum vp_kvm_sync_result { VP_SYNC_ASKED, VP_SYNC_USED_BY_VMM, VP_SYNC_FAILED };

/* For the vCPU with that id. It must not be encrypted: KVM would refuse to run it. Asking again is cheap, and
 * needed now and then, since another recording takes the request back when it ends. */
enum vp_kvm_sync_result vp_kvm_sync_ask(struct vp_kvm_sync *sync, int memory_fd, uint32_t id);
/* False unless it has been asked for. */
bool vp_kvm_sync_read(const struct vp_kvm_sync *sync, int memory_fd, uint32_t id, struct kvm_run *out);
/* Why KVM last returned to the VMM, as a KVM_EXIT_ number; KVM_EXIT_UNKNOWN if that cannot be read. */
uint32_t vp_kvm_exit_to_vmm(struct vp_kvm_sync *sync, int memory_fd, uint32_t id);
/* Takes back every such request in that process. */
void vp_kvm_sync_put_back(uint32_t pid);
