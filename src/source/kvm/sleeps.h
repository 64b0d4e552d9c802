/* sleeps.h: why a vCPU's thread sleeps: the scheduler's statistics tell only how long. The probe looks at a
 * few threads at a time. For a halted vCPU the reader then tells whether the guest waits for I/O. */
#pragma once

#include "source/kvm/orders.h"
#include "source/kvm/sync.h"

/* While the host reads a page in, KVM may halt the vCPU, or have the guest put its task to sleep. */
#define VP_KVM_AWAITS_PAGES ((struct vp_standstill){VP_MODE_HOST_BLOCKED, "[swap or a page fault]"})

struct vp_kvm_sleeper {
    uint32_t tid, vcpu, id;
    int channel; /* its wchan in /proc */
    bool awaits_pages;
};

/* All zero after the first two members is new. */
struct vp_kvm_sleeps {
    const struct vp_kvm_orders *orders;
    struct vp_hv *hv;
    struct vp_kvm_sync run_pages;
    VP_VEC(struct vp_kvm_sleeper) threads;
    uint64_t searched;
    uint64_t paging_until; /* a vCPU has awaited pages, so until then each look needs a new survey */
};

/* Call it a few times a second. The survey is empty without BPF. */
void vp_kvm_sleeps_update(struct vp_kvm_sleeps *sleeps, const struct vp_kvm_survey *survey);
/* As vp_hv_ops's `look`. */
bool vp_kvm_sleeps_look(struct vp_kvm_sleeps *sleeps, uint32_t vcpu, const struct vp_capture_program *program,
                        struct vp_snapshot *out);
/* The thread of that vCPU, if it sleeps; or 0. */
uint32_t vp_kvm_sleeping_thread(const struct vp_kvm_sleeps *sleeps, uint32_t vcpu);
void vp_kvm_sleeps_free(struct vp_kvm_sleeps *sleeps);
