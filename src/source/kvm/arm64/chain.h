/* chain.h: follows the host kernel's frame records from a sample, as perf would: see chains.h. */
#pragma once

#include "source/kvm/arm64/kernel.h"
#include "source/kvm/bpf/send.h"
#include "unwind/arm64/registers.h"

MAP(chain_rooms, BPF_MAP_TYPE_PERCPU_ARRAY, uint32_t, struct vp_kvm_chain, 1);

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
} chains SEC(".maps");

struct frame_record {
    uint64_t next, address;
};

struct chain_walk {
    struct vp_kvm_chain *chain;
    uint64_t record, signature; /* the bits that may hold one */
};

/* The record in an exception's saved registers may be empty. Those registers then tell what was interrupted.
 */
static inline void read_interrupted(uint64_t record, struct frame_record *out)
{
    const struct saved_registers *saved =
        (void *)(record - (bpf_core_field_exists(((struct pt_regs *)0)->stackframe)
                               ? bpf_core_field_offset(struct pt_regs, stackframe)
                               : bpf_core_field_offset(struct pt_regs___6_13, stackframe)));
    bpf_probe_read_kernel(&out->next, sizeof out->next, &saved->x[VP_X29]);
    bpf_probe_read_kernel(&out->address, sizeof out->address, &saved->pc);
}

static long follow_record(uint32_t turn, struct chain_walk *walk)
{
    struct frame_record record;
    if (bpf_probe_read_kernel(&record, sizeof record, (void *)walk->record) != 0)
        return 1;
    if (!record.next && !record.address)
        read_interrupted(walk->record, &record);
    uint64_t depth = (uint64_t)turn + 1;
    VP_CHECKED_AS_IT_IS(depth);
    if (!(record.address >> 55 & 1) || depth >= VP_KVM_LONGEST_CHAIN) /* that bit tells the kernel's half */
        return 1;
    walk->chain->addresses[depth] = record.address | walk->signature;
    walk->chain->depth = depth + 1;
    walk->record = record.next;
    return 0;
}

static inline void send_host_chain(struct sample_context *context, uint8_t counter)
{
    /* Perf's idea of a loaded vCPU starts a little earlier than ours, and ends a little later. */
    const struct vp_kvm_vcpu *thread = context->registers.pc >> 63 ? current_vcpu() : NULL;
    struct kvm_vcpu *vcpu = loaded_vcpu();
    vcpu = vcpu || !thread ? vcpu : (struct kvm_vcpu *)thread->address;
    struct vp_kvm_chain *chain = vcpu ? bpf_map_lookup_elem(&chain_rooms, &(uint32_t){0}) : NULL;
    if (!chain)
        return;
    chain->guest_pc = BPF_CORE_READ(ARM(vcpu), arch.ctxt.regs.pc);
    chain->cpu = bpf_get_smp_processor_id();
    chain->tid = (uint32_t)bpf_get_current_pid_tgid();
    chain->counter = counter;
    chain->depth = !interrupted_guest(vcpu, false);
    chain->addresses[0] = context->registers.pc;
    struct chain_walk walk = {chain, context->registers.x[VP_X29], -host_half_size()};
    if (chain->depth)
        bpf_loop(VP_KVM_LONGEST_CHAIN, follow_record, &walk, 0);
    chain->time = bpf_ktime_get_ns();
    uint64_t size = offsetof(struct vp_kvm_chain, addresses) + chain->depth * sizeof(uint64_t);
    VP_CHECKED_AS_IT_IS(size);
    if (size <= sizeof *chain)
        bpf_ringbuf_output(&chains, chain, size, BPF_RB_NO_WAKEUP);
}
