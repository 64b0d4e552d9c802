/* kick.h: samples whose registers KVM has not read. The sample's program sends the vCPU's thread the signal
 * by which its VMM calls it back. KVM then returns before the guest has run on, and reads them all on the way
 * out, where the capture is made. The vCPU waits for no other thread, and nothing is left to undo. */
#pragma once

#include "source/kvm/bpf/send.h"

#include "relay/budget.h"

/* A CPU that has kicks defines these too. The first is as read_state, for a vCPU whose registers KVM has just
 * copied out, and is false if it has not. */
bool read_synced_state(uint64_t vcpu_address, struct vp_vcpu_state *state, struct cpu_room *room);
/* Will KVM copy the registers out when it returns? */
static inline bool is_synced(struct kvm_vcpu *vcpu);
static inline uint64_t exit_count(struct kvm_vcpu *vcpu);

#define DEMAND_WINDOW UINT64_C(250000000)
enum { EVEN_PACE = 70 }; /* percent of the budget */
enum { EINTR = 4, EXITS_WHILE_PENDING = 2, CERTAIN = 1 << 16 };

/* The time that kicks for all the samples of that side would take, in a window. */
static inline uint64_t demand_of(const struct vp_kvm_kicked *kicked, bool in_guest)
{
    uint64_t now = in_guest ? kicked->demand[1] : kicked->demand[0];
    uint64_t last = in_guest ? kicked->last_demand[1] : kicked->last_demand[0];
    return (now > last ? now : last) * kicked->usual_cost;
}

/* A sample's chance goes by how many there have been of late, and each side may have half of the budget. Were
 * the budget alone to choose, it would favour what a guest does first after a rest. */
static __always_inline bool is_chosen(struct vp_kvm_kicked *kicked, bool in_guest, uint32_t percent,
                                      uint64_t now)
{
    if (now - kicked->window > DEMAND_WINDOW) {
        for (int side = 0; side < 2; side++) {
            kicked->last_demand[side] = now - kicked->window < 2 * DEMAND_WINDOW ? kicked->demand[side] : 0;
            kicked->demand[side] = 0;
        }
        kicked->window = now;
    }
    kicked->demand[in_guest]++;
    uint64_t allowed = DEMAND_WINDOW / 10000 * EVEN_PACE * percent, others = demand_of(kicked, !in_guest);
    allowed -= others < allowed / 2 ? others : allowed / 2;
    uint64_t demand = demand_of(kicked, in_guest);
    if (now < kicked->due || demand <= allowed)
        return now >= kicked->due;
    /* Evenly, but not in step with anything. */
    kicked->credit[in_guest] += (int64_t)(allowed * CERTAIN / demand + 1);
    if (kicked->credit[in_guest] < 0)
        return false;
    kicked->credit[in_guest] -= CERTAIN / 2 + bpf_get_prandom_u32() % CERTAIN;
    return true;
}

/* The time that the thread has waited for a CPU, which it would have done anyway. */
static inline uint64_t run_delay(void)
{
    struct task_struct *task = bpf_get_current_task_btf();
    return bpf_core_field_exists(task->sched_info.run_delay) ? task->sched_info.run_delay : 0;
}

static inline void begin_charge(struct vp_kvm_kicked *kicked)
{
    if (kicked->since)
        return;
    kicked->waited = run_delay();
    kicked->since = bpf_ktime_get_ns();
}

static inline void charge(struct vp_kvm_kicked *kicked, uint32_t pid)
{
    const struct vp_kvm_kicks *orders = bpf_map_lookup_elem(&kicks, &pid);
    struct vp_kvm_claim *claim = bpf_map_lookup_elem(&claims, &pid);
    uint64_t now = bpf_ktime_get_ns(), length = now - kicked->since;
    uint64_t waited = run_delay() - kicked->waited;
    length -= waited < length ? waited : 0;
    kicked->since = 0;
    if (!orders || !claim)
        return;
    __sync_fetch_and_add(&claim->kicks, 1);
    __sync_fetch_and_add(&claim->kicked_time, length);
    /* A single slow one says little about the next. */
    uint64_t usual = kicked->usual_cost ? kicked->usual_cost : length;
    kicked->usual_cost = (7 * usual + (length < 2 * usual ? length : 2 * usual)) / 8;
    kicked->due = vp_budget_due(kicked->due, orders->percent, now, length);
}

/* The kernel skips a program that is running on that CPU already. The guest has then run on. */
static inline void drop_if_stale(struct vp_kvm_kicked *kicked, struct kvm_vcpu *vcpu,
                                 struct vp_kvm_claim *claim)
{
    if (kicked->count == 0 || exit_count(vcpu) - kicked->exits <= EXITS_WHILE_PENDING)
        return;
    for (uint32_t i = 0; i < VP_KVM_MOST_PENDING; i++)
        if (i < kicked->count && vp_kvm_purpose_of(kicked->pending[i].tag) == VP_KVM_SAMPLE)
            __sync_fetch_and_add(&claim->unreadable, 1);
    kicked->count = 0;
    kicked->since = 0;
}

static inline bool take_synced_state(struct capturer *capturer, struct vp_kvm_vcpu *thread)
{
    return thread->kicked.in_vmm &&
           read_synced_state(thread->address, &capturer->snapshot.state, &capturer->cpu_room);
}

/* If it is KICKED, on_return sends the snapshot. */
static __always_inline enum kick kick(struct vp_kvm_vcpu *thread, struct vp_kvm_claim *claim, uint64_t tag)
{
    struct vp_kvm_kicked *kicked = &thread->kicked;
    struct kvm_vcpu *vcpu = (struct kvm_vcpu *)thread->address;
    const struct vp_kvm_kicks *orders =
        settings.cached_only ? bpf_map_lookup_elem(&kicks, &thread->pid) : NULL;
    if (!orders || kicked->in_vmm || !is_synced(vcpu) ||
        bpf_get_current_task_btf()->prio < FIRST_NORMAL_PRIORITY)
        return NO_KICKS;
    drop_if_stale(kicked, vcpu, claim);
    bool in_guest = vp_kvm_purpose_of(tag) == VP_KVM_SAMPLE;
    uint64_t now = bpf_ktime_get_ns(), count = kicked->count;
    if (count >= VP_KVM_MOST_PENDING || !is_chosen(kicked, in_guest, orders->percent, now) ||
        (bpf_send_signal_thread(orders->signal) != 0 && count == 0)) {
        __sync_fetch_and_add(&claim->passed_over, 1);
        return PASSED_OVER;
    }
    VP_CHECKED_AS_IT_IS(count);
    kicked->pending[count % VP_KVM_MOST_PENDING] = (struct vp_kvm_pending){tag, now};
    kicked->count = count + 1;
    kicked->exits = exit_count(vcpu);
    /* The rest of an exit's handling is no cost of ours. */
    if (in_guest)
        begin_charge(kicked);
    return KICKED;
}

__noinline bool send_pending(struct capturer *capturer, struct vp_kvm_claim *claim, uint32_t pid,
                             uint64_t tag, uint64_t time)
{
    if (!capturer || !claim)
        return false;
    bool is_sample = vp_kvm_purpose_of(tag) == VP_KVM_SAMPLE;
    if (!read_synced_state(capturer->vcpu, &capturer->snapshot.state, &capturer->cpu_room)) {
        __sync_fetch_and_add(&claim->unreadable, is_sample);
        return false;
    }
    bool sent = send_snapshot(capturer, pid, tag | VP_KVM_STOPPED, 0, is_sample ? 0 : time);
    __sync_fetch_and_add(sent ? &claim->sent : &claim->ring_full, is_sample);
    return sent;
}

/* KVM returns to the VMM. The arguments are why, and the call's result. */
SEC("raw_tp/kvm_userspace_exit")
int on_return(struct bpf_raw_tracepoint_args *context)
{
    struct vp_kvm_vcpu *thread = current_vcpu();
    if (!thread)
        return 0;
    struct vp_kvm_kicked *kicked = &thread->kicked;
    kicked->in_vmm = true;
    barrier();
    if (kicked->count == 0)
        return 0;
    struct vp_kvm_claim *claim = bpf_map_lookup_elem(&claims, &thread->pid);
    struct capturer *capturer = bpf_map_lookup_elem(&kick_scratches, &(uint32_t){bpf_get_smp_processor_id()});
    if (!claim || !capturer)
        return 0;
    capturer->room = VP_SNAPSHOT_BYTES;
    capturer->vcpu = thread->address;
    drop_if_stale(kicked, (struct kvm_vcpu *)thread->address, claim);
    begin_charge(kicked);
    for (uint32_t i = 0; i < VP_KVM_MOST_PENDING; i++)
        if (i < kicked->count)
            send_pending(capturer, claim, thread->pid, kicked->pending[i].tag, kicked->pending[i].time);
    kicked->count = 0;
    if ((int)context->args[1] != -EINTR) /* the VMM has work of its own to do */
        charge(kicked, thread->pid);
    return 0;
}

/* KVM loads the guest's floating-point state when, and only when, the VMM calls it again. */
SEC("raw_tp/kvm_fpu")
int on_run(struct bpf_raw_tracepoint_args *context)
{
    struct vp_kvm_vcpu *thread = (int)context->args[0] ? current_vcpu() : NULL;
    if (!thread)
        return 0;
    if (thread->kicked.since)
        charge(&thread->kicked, thread->pid);
    barrier();
    thread->kicked.in_vmm = false;
    return 0;
}
