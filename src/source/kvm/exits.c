#include "source/kvm/exits.h"

#include "base/clock.h"

void vp_kvm_exits_collect(struct vp_kvm_exit_totals *totals, const struct vp_kvm_handles *handles,
                          const struct vp_kvm_threads *threads, const struct vp_sink *sink)
{
    struct vp_kvm_exit_totals now = {0};
    struct vp_kvm_vcpu vcpu;
    VP_EACH (thread, &threads->all) {
        if (!vp_bpf_get(handles->vcpus, &thread->tid, &vcpu) || vcpu.pid != threads->pid)
            continue;
        for (size_t reason = 0; reason < VP_KVM_REASONS; reason++) {
            now.count[reason] += vcpu.exits[reason].count;
            now.time[reason] += vcpu.exits[reason].time;
        }
    }
    for (size_t reason = 0; sink && reason < VP_KVM_REASONS; reason++) {
        if (now.count[reason] < totals->count[reason] || now.time[reason] <= totals->time[reason])
            continue;
        struct vp_exits exits = {.time = vp_now(),
                                 .machine = threads->machine,
                                 .reason = vp_kvm_exit_name(vp_kvm_variant(), (uint8_t)reason),
                                 .count = now.count[reason] - totals->count[reason],
                                 .duration = now.time[reason] - totals->time[reason]};
        vp_emit(sink, &(struct vp_event){.kind = VP_EVENT_EXITS, .machine = exits.machine, .exits = exits});
    }
    *totals = now;
}
