/* programs.h: the BPF programs. They write to no guest or VMM, and none can hold a vCPU: when virtprof dies,
 * the kernel removes them. */
#pragma once

#include "source/kvm/bpf/send.h"

char licence[] SEC("license") = "GPL";

enum { DROP, KEEP };
enum { ANON_INODE_MAGIC = 0x09041934, MAX_STRIDE = 1 << 20, MAX_BUCKET_LENGTH = 32 };
#define EXIT_SAMPLE_GAP UINT64_C(40000000)

static const struct vp_kvm_vcpu new_vcpu SEC(".rodata");

static inline void send_guest_sample(struct sample_context *context, struct vp_kvm_vcpu *thread,
                                     uint8_t counter, struct vp_kvm_claim *claim)
{
    uint64_t tag = vp_kvm_tag(VP_KVM_SAMPLE, counter, context->period);
    enum kick kicked = kick(thread, claim, tag);
    if (kicked == KICKED)
        return;
    uint32_t nothing = 0;
    struct capturer *capturer = own_capturer(false);
    /* Only KVM can read the VMCS. Perf asks it for the guest's address and privilege level for any record,
     * even one that goes nowhere, and KVM then has them cached. */
    if (settings.cached_only)
        bpf_perf_event_output(context, &pokes, BPF_F_CURRENT_CPU, &nothing, sizeof nothing);
    if (!take_state(capturer, thread->address))
        __sync_fetch_and_add(&claim->unreadable, 1);
    else if (send_snapshot(capturer, thread->pid, tag, kicked == PASSED_OVER ? VP_VCPU_NO_STACKS : 0, 0))
        __sync_fetch_and_add(&claim->sent, 1);
    else
        __sync_fetch_and_add(&claim->ring_full, 1);
}

/* The guest's code whose exit is being handled. */
static inline void send_cause(struct vp_kvm_vcpu *thread, uint32_t tid, uint8_t counter,
                              struct vp_kvm_claim *claim)
{
    struct kvm_vcpu *vcpu = (struct kvm_vcpu *)thread->address;
    struct capturer *capturer = own_capturer(false);
    if (!capturer || !exit_has_settled(vcpu))
        return;
    uint64_t tag = vp_kvm_cause(counter, tid, handled_reason(thread));
    capturer->vcpu = thread->address;
    bool has_state = take_synced_state(capturer, thread) || take_state(capturer, thread->address);
    enum kick kicked =
        has_state && has_stack_pointer(&capturer->snapshot.state) ? NO_KICKS : kick(thread, claim, tag);
    /* One that is passed over needs no address, since it only gives its weight away. */
    if (kicked == PASSED_OVER && !has_state)
        capturer->snapshot.state.registers.abi = VP_ABI_NONE;
    if (kicked == PASSED_OVER)
        send_snapshot(capturer, thread->pid, tag | VP_KVM_PASSED_OVER, VP_VCPU_NO_STACKS, 0);
    else if (kicked == NO_KICKS && has_state)
        send_snapshot(capturer, thread->pid, tag, 0, 0);
}

/* For a process that is not claimed. A kernel thread may work for a guest; and a new guest is found by its
 * first sample, and gets those that have waited in perf's ring since. */
static inline bool may_serve_a_guest(uint32_t pid)
{
    uint32_t flags = bpf_get_current_task_btf()->flags;
    if (pid == 0 || (flags & PF_KTHREAD))
        return pid != 0;
    if (!settings.awaits_guests)
        return false;
    if (!(flags & PF_VCPU))
        return bpf_map_lookup_elem(&newcomers, &pid) != NULL;
    bpf_map_update_elem(&newcomers, &pid, &pid, BPF_NOEXIST);
    return true;
}

static inline int route_sample(struct sample_context *context, uint64_t cookie)
{
    uint64_t ids = bpf_get_current_pid_tgid();
    uint32_t pid = ids >> 32, tid = (uint32_t)ids;
    struct vp_kvm_claim *claim = bpf_map_lookup_elem(&claims, &pid);
    if (!claim)
        return !(cookie & VP_KVM_NOT_FOR_HOST) || may_serve_a_guest(pid) ? KEEP : DROP;
    struct vp_kvm_vcpu *thread = current_vcpu();
    bool in_guest = thread && interrupted_guest((struct kvm_vcpu *)thread->address, cookie & VP_KVM_BY_NMI);
    if (cookie & (in_guest ? VP_KVM_ONLY_IN_HOST : VP_KVM_ONLY_IN_GUEST))
        return DROP;
    if (thread && in_guest)
        send_guest_sample(context, thread, (uint8_t)cookie, claim);
    else if (thread)
        send_cause(thread, tid, (uint8_t)cookie, claim);
    return in_guest ? DROP : KEEP;
}

/* On each of the host's samples. One that interrupted a claimed guest goes to that guest's ring, and not to
 * perf's. The only others that are dropped are those that the recording is not about. */
SEC("perf_event")
int on_sample(struct sample_context *context)
{
    uint64_t cookie = bpf_get_attach_cookie(context);
    if ((cookie & VP_KVM_ONLY_CHAINS) || route_sample(context, cookie) == KEEP) {
        send_host_chain(context, (uint8_t)cookie);
        return KEEP;
    }
    struct vp_kvm_intercepted *counts =
        bpf_map_lookup_elem(&intercepted, &(uint32_t){bpf_get_smp_processor_id()});
    if (counts)
        counts->by_counter[cookie & VP_KVM_COUNTER_MASK]++;
    return DROP;
}

SEC("raw_tp/kvm_exit")
int on_exit(struct bpf_raw_tracepoint_args *context)
{
    uint64_t ids = bpf_get_current_pid_tgid();
    uint32_t pid = ids >> 32, tid = (uint32_t)ids;
    struct vp_kvm_vcpu *thread = bpf_map_lookup_elem(&vcpus, &tid);
    if (!thread || thread->pid != pid) {
        if (!bpf_map_lookup_elem(&claims, &pid) ||
            bpf_map_update_elem(&vcpus, &tid, &new_vcpu, BPF_ANY) != 0 ||
            !(thread = bpf_map_lookup_elem(&vcpus, &tid)))
            return 0;
        thread->pid = pid;
    }
    uint8_t reason = traced_reason(context);
    barrier_var(reason);
    thread->address = (uint64_t)traced_vcpu(context);
    thread->reason = reason;
    thread->left_at = bpf_ktime_get_ns();
    thread->exits[thread->reason % VP_KVM_REASONS].count++;
    return 0;
}

/* The site of an exit is sampled here at its end, when KVM has read the registers that it needed. Exits
 * are picked by their count, at random, so that slow ones are not favoured. */
SEC("raw_tp/kvm_entry")
int on_entry(struct bpf_raw_tracepoint_args *context)
{
    struct vp_kvm_vcpu *thread = current_vcpu();
    if (!thread || !thread->left_at)
        return 0;
    struct vp_kvm_exits *exits = &thread->exits[thread->reason % VP_KVM_REASONS];
    uint64_t now = bpf_ktime_get_ns(), unsampled = exits->count - exits->sampled_count;
    exits->time += now - thread->left_at;
    thread->left_at = 0;
    uint64_t gap = now - exits->sampled_at;
    if (unsampled <= exits->next && gap < 16 * EXIT_SAMPLE_GAP)
        return 0;

    if (unsampled <= exits->next) /* a flood has ended, and this exit does not stand for its last ones */
        unsampled = exits->stride = 1;
    if (gap < EXIT_SAMPLE_GAP && exits->stride < MAX_STRIDE)
        exits->stride += exits->stride / 2 + 1;
    else if (gap > 2 * EXIT_SAMPLE_GAP)
        exits->stride /= 2;
    exits->next = bpf_get_prandom_u32() % (2 * exits->stride + 1);
    exits->sampled_at = now;
    exits->sampled_count = exits->count;
    struct capturer *capturer = own_capturer(true);
    if (take_state(capturer, (uint64_t)traced_vcpu(context)))
        send_snapshot(capturer, thread->pid, vp_kvm_tag(VP_KVM_EXIT_SITE, thread->reason, unsampled),
                      VP_VCPU_NO_STACKS, 0);
    return 0;
}

static inline bool is_vcpu(struct file *file)
{
    static const char prefix[] = "kvm-vcpu:";
    char name[sizeof prefix] = "";
    if (BPF_CORE_READ(file, f_inode, i_sb, s_magic) != ANON_INODE_MAGIC)
        return false;
    bpf_probe_read_kernel_str(name, sizeof name, BPF_CORE_READ(file, f_path.dentry, d_name.name));
    return bpf_strncmp(name, sizeof name, prefix) == 0;
}

struct slot_walk {
    struct seq_file *out;
    struct kvm_memslots *slots;
    struct vp_kvm_finding *finding;
};

static long write_slots(uint32_t bucket, struct slot_walk *walk)
{
    struct kvm_memslots *slots = walk->slots;
    struct hlist_node *node = NULL;
    uint64_t link = bpf_core_field_offset(struct kvm_memory_slot, id_node) +
                    (uint64_t)BPF_CORE_READ(slots, node_idx) * bpf_core_type_size(struct hlist_node);
    bpf_probe_read_kernel(&node, sizeof(uint64_t), (char *)&slots->id_hash + bucket * sizeof(uint64_t));
    for (int i = 0; node && i < MAX_BUCKET_LENGTH; i++, node = BPF_CORE_READ(node, next)) {
        struct kvm_memory_slot *slot = (struct kvm_memory_slot *)((char *)node - link);
        walk->finding->slot = (struct vp_ram_region){BPF_CORE_READ(slot, base_gfn) * settings.page_size,
                                                     BPF_CORE_READ(slot, npages) * settings.page_size,
                                                     BPF_CORE_READ(slot, userspace_addr)};
        bpf_seq_write(walk->out, walk->finding, VP_KVM_SLOT_FINDING_SIZE);
    }
    return 0;
}

/* Over a process's open files. */
SEC("iter/task_file")
int on_file(struct bpf_iter__task_file *context)
{
    struct task_struct *task = context->task;
    struct file *file = context->file;
    struct survey_room *room = bpf_map_lookup_elem(&survey_rooms, &(uint32_t){0});
    if (!task || !file || !room || !is_vcpu(file))
        return 0;
    struct kvm_vcpu *vcpu = BPF_CORE_READ(file, private_data);
    struct vp_kvm_finding *finding = &room->finding;
    __builtin_memset(finding, 0, sizeof *finding);
    finding->pid = task->tgid;
    finding->vm = (uint64_t)BPF_CORE_READ(vcpu, kvm);
    finding->vcpu.address = (uint64_t)vcpu;
    finding->vcpu.tid = BPF_CORE_READ(vcpu, pid, numbers[0].nr);
    finding->vcpu.id = BPF_CORE_READ(vcpu, vcpu_id);
    describe_vcpu(vcpu, &finding->vcpu);
    if (bpf_core_field_exists(vcpu->async_pf))
        finding->vcpu.awaited_pages = BPF_CORE_READ(vcpu, async_pf.queued);
    read_state((uint64_t)vcpu, &finding->vcpu.state, &room->cpu);
    bpf_seq_write(context->meta->seq, finding, sizeof *finding);
    /* A protected guest loses each page that the host reads. */
    if (finding->vcpu.state.vcpu == 0 && !(finding->vcpu.state.flags & VP_VCPU_ENCRYPTED)) {
        struct slot_walk walk = {context->meta->seq, BPF_CORE_READ(vcpu, kvm, memslots[0]), finding};
        finding->kind = VP_KVM_FOUND_SLOT;
        bpf_loop(MEMSLOT_BUCKETS, write_slots, &walk, 0);
    }
    return 0;
}
