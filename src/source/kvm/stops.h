/* stops.h: a vCPU's registers where BPF cannot see them. KVM hands them over only as it returns to the VMM
 * (sync.h), so something has to make it return: a kick, which is QEMU's own signal for that, sent by the
 * sample's BPF program; or else a hold of the thread. This part runs in the probe, chooses between them, and
 * keeps both from guests that they could harm. */
#pragma once

#include "relay/hold.h"
#include "source/kvm/last_exit.h"
#include "source/kvm/orders.h"
#include "source/kvm/sync.h"

struct vp_kvm_stopped_thread {
    uint32_t tid;
    uint32_t vcpu, id; /* as the profile numbers it, and as the VMM does; VP_NO_CPU until known */
    bool asked;        /* KVM copies its registers out */
    struct vp_kvm_exit_watch watch;
    uint64_t progress; /* at the last look */
};

/* All zero after the first two members is new. */
struct vp_kvm_stops {
    const struct vp_kvm_orders *orders;
    struct vp_hv *hv;
    bool started, gave_up;
    enum vp_kvm_method method;
    struct vp_kvm_sync sync;
    VP_VEC(struct vp_kvm_stopped_thread) threads;
    struct vp_kvm_tracepoints tracepoints;
    struct vp_holder holder;
    uint64_t first_pc;
    bool is_in_clear; /* its registers are not encrypted */
    unsigned failures;
};

/* How that guest would be sampled, as far as /proc tells. */
enum vp_kvm_method vp_kvm_method_for(const struct vp_vmm *vmm, bool has_programs, bool may_stop);
const char *vp_kvm_method_words(enum vp_kvm_method method);

/* Call it a few times a second. The survey is empty without BPF. Sets the `hv`'s method and whether it holds.
 */
void vp_kvm_stops_update(struct vp_kvm_stops *stops, const struct vp_kvm_survey *survey);
/* As vp_hv_ops has it. VP_HV_ABSENT if the vCPU was not running the guest's own code. */
enum vp_hv_result vp_kvm_stops_hold(struct vp_kvm_stops *stops, uint32_t vcpu,
                                    const struct vp_capture_program *program, struct vp_snapshot *out);
void vp_kvm_stops_end(struct vp_kvm_stops *stops);
