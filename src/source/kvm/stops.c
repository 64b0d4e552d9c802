#include "source/kvm/stops.h"

#include <errno.h>
#include <sched.h>

#include "base/clock.h"
#include "relay/budget.h"

enum { FAILURES_WORTH_A_NOTE = 50 };

struct obstacle {
    const char *text, *remedy;
};

#define AGENT "run virtprof-agent in the guest"
static const struct obstacle encrypted = {"it is encrypted", AGENT};
static const struct obstacle real_time = {"a vCPU's thread has a real-time priority", AGENT};
static const struct obstacle area_in_use = {"its VMM has KVM copy the registers out for itself", AGENT};
static const struct obstacle no_tracepoints = {
    "KVM's tracepoints cannot be read",
    "let the recorder read tracefs: virtprof doctor says how, under tracepoints"};
static const struct obstacle other_event = {
    "a hold can only stand for time, which its first event does not measure",
    "give cpu-clock or cycles first, on all CPUs and without :u or :k"};

enum vp_kvm_method vp_kvm_method_for(const struct vp_vmm *vmm, bool has_programs, bool may_stop)
{
    if (has_programs && vp_kvm_has_all_registers())
        return VP_KVM_BY_BPF;
    if (!may_stop || !vp_kvm_cpu.sync || vmm->is_encrypted)
        return has_programs ? VP_KVM_BY_FRAME_POINTERS : VP_KVM_BY_ADDRESSES;
    return !has_programs                  ? VP_KVM_BY_HOLDS_ALONE
           : vp_vmm_takes_kicks(vmm->pid) ? VP_KVM_BY_KICKS
                                          : VP_KVM_BY_HOLDS;
}

const char *vp_kvm_method_words(enum vp_kvm_method method)
{
    static const char *const words[] = {
        [VP_KVM_BY_BPF] = "the host's events and BPF, with no pause",
        [VP_KVM_BY_KICKS] = "the host's events and BPF; vCPUs kicked for stacks",
        [VP_KVM_BY_HOLDS] = "the host's events and BPF; vCPU threads held for stacks",
        [VP_KVM_BY_HOLDS_ALONE] = "the host's events, without BPF; vCPU threads held for tasks and stacks",
        [VP_KVM_BY_FRAME_POINTERS] =
            "the host's events and BPF, with no pause; stacks only by frame pointers",
        [VP_KVM_BY_ADDRESSES] = "the host's events, without BPF: addresses and kernel names",
    };
    return words[method];
}

static bool holds(const struct vp_kvm_stops *stops)
{
    return stops->method == VP_KVM_BY_HOLDS || stops->method == VP_KVM_BY_HOLDS_ALONE;
}

static void set_method(struct vp_kvm_stops *stops, enum vp_kvm_method method)
{
    const struct vp_kvm_orders *orders = stops->orders;
    stops->method = method;
    stops->hv->method = vp_kvm_method_words(method);
    stops->hv->holds = holds(stops);
    struct vp_kvm_kicks kicks = {VP_VMM_KICK, vp_pause_percent(orders->spec.pause_percent)};
    if (method == VP_KVM_BY_KICKS)
        vp_bpf_put(orders->handles.kicks, &orders->vmm.pid, &kicks);
    stops->hv->listener.changed(stops->hv->listener.context);
}

void vp_kvm_stops_end(struct vp_kvm_stops *stops)
{
    const struct vp_kvm_orders *orders = stops->orders;
    if (orders->has_programs)
        vp_bpf_remove(orders->handles.kicks, &orders->vmm.pid);
    if (stops->sync.pages.count > 0)
        vp_kvm_sync_put_back(orders->vmm.pid);
    VP_EACH (thread, &stops->threads)
        vp_kvm_exit_watch_close(&thread->watch);
    vp_vec_free(&stops->threads);
    vp_vec_free(&stops->sync.pages);
}

/* For the rest of the recording, and for all vCPUs: one that waits for another's lock is delayed with it. */
static void give_up(struct vp_kvm_stops *stops, const struct obstacle *obstacle)
{
    vp_kvm_stops_end(stops);
    stops->gave_up = true;
    set_method(stops, vp_kvm_method_for(&stops->orders->vmm, stops->orders->has_programs, false));
    VP_FREED char *text = vp_format(
        "its vCPUs are not stopped for their registers, since %s; so %s", obstacle->text,
        stops->orders->has_programs ? "only programs with frame pointers have stacks"
                                    : "its samples have only addresses and the kernel's function names");
    vp_hv_note(stops->hv, text, obstacle->remedy);
}

static void start(struct vp_kvm_stops *stops)
{
    const struct vp_kvm_orders *orders = stops->orders;
    stops->started = true;
    set_method(stops, orders->method);
    if (orders->may_stop && orders->vmm.is_encrypted)
        give_up(stops, &encrypted);
    else if (holds(stops) &&
             !(vp_kvm_tracepoints_find(&stops->tracepoints) && vp_holder_init(&stops->holder)))
        give_up(stops, &no_tracepoints);
}

static struct vp_kvm_stopped_thread *meet(struct vp_kvm_stops *stops, uint32_t tid)
{
    VP_EACH (thread, &stops->threads)
        if (thread->tid == tid)
            return thread;
    vp_vec_push(&stops->threads,
                (struct vp_kvm_stopped_thread){.tid = tid, .vcpu = VP_NO_CPU, .id = VP_NO_CPU});
    return &stops->threads.at[stops->threads.count - 1];
}

static const struct obstacle *meet_surveyed(struct vp_kvm_stops *stops, const struct vp_kvm_survey *survey)
{
    VP_EACH (vcpu, &survey->vcpus) {
        if (vcpu->state.flags & VP_VCPU_ENCRYPTED)
            return &encrypted;
        if (vcpu->tid == 0)
            continue;
        struct vp_kvm_stopped_thread *thread = meet(stops, vcpu->tid);
        thread->vcpu = vcpu->state.vcpu;
        thread->id = vcpu->id;
        stops->is_in_clear = true;
    }
    return NULL;
}

static void meet_by_search(struct vp_kvm_stops *stops)
{
    VP_FREED vp_ids tids = {0};
    if (stops->threads.count < stops->hv->vcpus - stops->hv->absent_vcpus)
        vp_proc_threads(stops->sync.pid, &tids);
    struct vp_proc_status status;
    uint32_t id;
    VP_EACH (tid, &tids)
        if (vp_vmm_sleeping_vcpu(stops->sync.pid, *tid, &id) ||
            (vp_proc_status(stops->sync.pid, *tid, &status) && status.guest_ticks > 0))
            meet(stops, *tid);
}

static bool is_real_time(uint32_t tid)
{
    int policy = sched_getscheduler((pid_t)tid);
    policy = policy < 0 ? SCHED_OTHER : policy & ~SCHED_RESET_ON_FORK;
    return policy != SCHED_OTHER && policy != SCHED_BATCH && policy != SCHED_IDLE;
}

static const struct obstacle *check_threads(struct vp_kvm_stops *stops)
{
    VP_EACH (thread, &stops->threads) {
        if (sched_getscheduler((pid_t)thread->tid) < 0) {
            vp_kvm_exit_watch_close(&thread->watch);
            thread->tid = 0;
        } else if (is_real_time(thread->tid)) {
            return &real_time;
        } else if (holds(stops) && !thread->watch.pages &&
                   !vp_kvm_exit_watch_open(&thread->watch, stops->tracepoints, thread->tid) &&
                   errno != ESRCH) {
            return &no_tracepoints;
        }
    }
    vp_vec_filter(thread, &stops->threads, thread->tid != 0);
    return NULL;
}

static const struct obstacle *ask_for_registers(struct vp_kvm_stops *stops,
                                                struct vp_kvm_stopped_thread *thread)
{
    enum vp_kvm_sync_result result = vp_kvm_sync_ask(&stops->sync, stops->hv->memory_fd, thread->id);
    thread->asked = result == VP_SYNC_ASKED;
    return result == VP_SYNC_USED_BY_VMM ? &area_in_use : NULL;
}

void vp_kvm_stops_update(struct vp_kvm_stops *stops, const struct vp_kvm_survey *survey)
{
    if (!stops->started)
        start(stops);
    if (!stops->orders->may_stop || stops->gave_up)
        return;
    if (!stops->orders->has_programs)
        meet_by_search(stops);
    const struct obstacle *obstacle = meet_surveyed(stops, survey);
    obstacle = obstacle ? obstacle : check_threads(stops);
    VP_EACH (thread, &stops->threads)
        if (!obstacle && (thread->asked || stops->method == VP_KVM_BY_KICKS))
            obstacle = ask_for_registers(stops, thread);
    if (obstacle)
        give_up(stops, obstacle);
}

/* Without BPF, a thread's vCPU is known by its entries. An encrypted guest's address reads as 0, or never
 * moves. */
static void learn_from_exits(struct vp_kvm_stops *stops, struct vp_kvm_stopped_thread *thread,
                             const struct vp_kvm_last_exit *last)
{
    thread->asked &= thread->id == last->id;
    thread->vcpu = thread->id = last->id;
    stops->is_in_clear |= stops->first_pc && last->pc && last->pc != stops->first_pc;
    stops->first_pc = stops->first_pc ? stops->first_pc : last->pc;
}

/* The vCPU's thread, unless it has not been in the guest since the last look. To ask whether it is there just
 * now would favour code that exits seldom. */
static struct vp_kvm_stopped_thread *active_thread(struct vp_kvm_stops *stops, uint32_t vcpu,
                                                   struct vp_kvm_last_exit *last)
{
    VP_EACH (thread, &stops->threads) {
        if ((thread->vcpu != vcpu && thread->vcpu != VP_NO_CPU) || !thread->watch.pages ||
            !vp_kvm_last_exit(&thread->watch, last))
            continue;
        if (!stops->orders->has_programs)
            learn_from_exits(stops, thread, last);
        if (thread->vcpu == vcpu && thread->id == last->id &&
            (last->in_guest || last->progress != thread->progress)) {
            thread->progress = last->progress;
            return thread;
        }
    }
    return NULL;
}

static void count_failure(struct vp_kvm_stops *stops)
{
    if (++stops->failures == FAILURES_WORTH_A_NOTE)
        vp_hv_note(stops->hv, "its vCPUs' threads cannot be held for their registers, so stacks are missing",
                   "detach any debugger from the VMM, and see ptrace_scope in virtprof doctor");
}

/* Only an interrupt ends a run at a place that is as likely as any other. After any other exit, the time is
 * the host's work for the guest, which has samples of its own. */
static bool copy_held(struct vp_kvm_stops *stops, const struct vp_kvm_stopped_thread *thread,
                      const struct vp_capture_program *program, struct vp_snapshot *out)
{
    struct vp_kvm_last_exit last;
    struct kvm_run run;
    if (!vp_kvm_cpu.sync->run_again(thread->tid) || !vp_kvm_last_exit(&thread->watch, &last) ||
        last.in_guest || last.id != thread->id || last.reason != vp_kvm_interrupt_reason())
        return false;
    if (!vp_kvm_sync_read(&stops->sync, stops->hv->memory_fd, thread->id, &run) ||
        !vp_kvm_cpu.sync->state(&run, last.pc, &out->state)) {
        count_failure(stops);
        return false;
    }
    stops->failures = stops->failures < FAILURES_WORTH_A_NOTE ? 0 : stops->failures;
    out->state.flags |= VP_VCPU_HELD;
    out->state.weight =
        vp_kvm_tag(VP_KVM_HELD, 0, (uint64_t)vp_kvm_region(last.pc) << VP_KVM_THREAD_BITS | thread->tid);
    vp_hv_capture(stops->hv, program, out);
    return true;
}

/* The time that the thread waits for a CPU on its way to the stop, it would have waited anyway. */
static uint64_t waited(const struct vp_kvm_stops *stops, uint32_t tid)
{
    struct vp_schedstat account;
    return vp_proc_schedstat(stops->sync.pid, tid, &account) ? account.waited : 0;
}

enum vp_hv_result vp_kvm_stops_hold(struct vp_kvm_stops *stops, uint32_t vcpu,
                                    const struct vp_capture_program *program, struct vp_snapshot *out)
{
    struct vp_kvm_last_exit last;
    struct vp_kvm_stopped_thread *thread = active_thread(stops, vcpu, &last);
    if (!thread || !stops->is_in_clear)
        return VP_HV_ABSENT;
    if (!stops->hv->may_hold)
        return VP_HV_OVER_BUDGET;
    const struct obstacle *obstacle = stops->hv->holds_unwanted   ? &other_event
                                      : is_real_time(thread->tid) ? &real_time
                                      : thread->asked             ? NULL
                                                                  : ask_for_registers(stops, thread);
    if (obstacle) {
        give_up(stops, obstacle);
        return VP_HV_ABSENT;
    }
    uint64_t waited_before = waited(stops, thread->tid);
    stops->holder.shares_cpu = last.cpu == (uint32_t)sched_getcpu();
    enum vp_hold hold = thread->asked
                            ? vp_hold_begin(&stops->holder, (pid_t)stops->sync.pid, (pid_t)thread->tid)
                            : VP_HOLD_FAILED;
    if (hold == VP_HOLD_FAILED)
        count_failure(stops);
    if (hold != VP_HOLD_TAKEN)
        return VP_HV_ABSENT;
    uint64_t stopping = vp_now() - stops->holder.since;
    bool copied = copy_held(stops, thread, program, out);
    vp_hold_end(&stops->holder);
    uint64_t queued = waited(stops, thread->tid) - waited_before;
    stops->hv->held_for = stops->holder.length - VP_MIN(queued, stopping);
    if (vp_kvm_last_exit(&thread->watch, &last) && !last.in_guest)
        thread->progress = last.progress;
    return copied ? VP_HV_TAKEN_HELD : VP_HV_ABSENT;
}
