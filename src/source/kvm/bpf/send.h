/* send.h: from a vCPU's state to a snapshot in its guest's ring. */
#pragma once

#include "source/kvm/bpf/cpu.h"

static inline struct vp_kvm_vcpu *current_vcpu(void)
{
    uint64_t ids = bpf_get_current_pid_tgid();
    struct vp_kvm_vcpu *thread = bpf_map_lookup_elem(&vcpus, &(uint32_t){(uint32_t)ids});
    return thread && thread->pid == ids >> 32 ? thread : NULL;
}

static inline bool take_state(struct capturer *capturer, uint64_t vcpu)
{
    if (!capturer)
        return false;
    capturer->vcpu = vcpu;
    return read_state(vcpu, &capturer->snapshot.state, &capturer->cpu_room);
}

/* The snapshot's state is set, but for its time and weight. `cause_time` is 0, or the time of the host's
 * sample whose cause this is. */
__noinline bool send_snapshot(struct capturer *capturer, uint32_t pid, uint64_t tag, uint32_t flags,
                              uint64_t cause_time)
{
    void *ring = bpf_map_lookup_elem(&rings, &pid);
    if (!capturer || !ring)
        return false;
    struct vp_snapshot *snapshot = &capturer->snapshot;
    snapshot->state.flags |= flags | VP_VCPU_HELD | VP_VCPU_BATCHED;
    start_capture(capturer, pid);
    capture(capturer,
            bpf_map_lookup_elem(&captures, &(uint64_t){vp_kvm_capture_key(pid, snapshot->state.vcpu)}));
    snapshot->state.time = bpf_ktime_get_ns();
    snapshot->state.weight = cause_time ? vp_kvm_cause_delayed(tag, snapshot->state.time - cause_time) : tag;
    uint64_t size = snapshot->byte_count;
    VP_CHECKED_AS_IT_IS(size);
    return size <= VP_SNAPSHOT_BYTES &&
           bpf_ringbuf_output(ring, snapshot, offsetof(struct vp_snapshot, bytes) + size, BPF_RB_NO_WAKEUP) ==
               0;
}
