#include "source/kvm/threads.h"

#include "base/clock.h"
#include "base/file.h"
#include "source/kvm/sleeps.h"
#include "source/kvm/vmm.h"

#define PATIENCE_WITH_LOOKS (600 * VP_MILLISECOND)

struct vp_kvm_thread *vp_kvm_thread_find(const struct vp_kvm_threads *threads, uint32_t tid)
{
    VP_EACH (thread, &threads->all)
        if (thread->tid == tid)
            return thread;
    return NULL;
}

static bool is_taken(const struct vp_kvm_threads *threads, uint32_t vcpu)
{
    VP_EACH (thread, &threads->all)
        if (thread->vcpu == vcpu)
            return true;
    return false;
}

struct vp_kvm_thread *vp_kvm_thread_meet(struct vp_kvm_threads *threads, uint32_t tid, uint32_t vcpu)
{
    struct vp_kvm_thread *thread = vp_kvm_thread_find(threads, tid);
    if (!thread) {
        uint32_t lowest = 0;
        while (vcpu == VP_NO_CPU && is_taken(threads, lowest))
            lowest++;
        vp_vec_push(&threads->all, (struct vp_kvm_thread){.tid = tid, .vcpu = lowest});
        thread = &threads->all.at[threads->all.count - 1];
    }
    thread->vcpu = vcpu == VP_NO_CPU ? thread->vcpu : vcpu;
    return thread;
}

void vp_kvm_threads_search(struct vp_kvm_threads *threads)
{
    VP_FREED vp_ids tids = {0};
    vp_proc_threads(threads->pid, &tids);
    uint32_t vcpu;
    VP_EACH (tid, &tids)
        if (vp_vmm_sleeping_vcpu(threads->pid, *tid, &vcpu))
            vp_kvm_thread_meet(threads, *tid, vcpu);
}

bool vp_kvm_threads_tick_is_hosts(struct vp_kvm_threads *threads, const struct vp_sample *tick)
{
    struct vp_kvm_thread *thread = vp_kvm_thread_meet(threads, tick->task.tid, VP_NO_CPU);
    if (thread->watched)
        return thread->interrupts.pages &&
               vp_kvm_tick_followed_exit(&thread->interrupts, tick->time, tick->frames[0].address);
    thread->watched = true;
    (void)!((threads->tracepoints.exit || vp_kvm_tracepoints_find(&threads->tracepoints)) &&
            vp_kvm_interrupt_watch_open(&thread->interrupts, threads->tracepoints, thread->tid));
    return false;
}

/* The kernel adds run-queue delay to schedstat only when the thread runs again. Until then we count that time
 * as idle, so the correction can make `idle` negative. */
static bool read_times(struct vp_kvm_threads *threads, struct vp_kvm_thread *thread)
{
    struct vp_schedstat account;
    if (!vp_proc_schedstat(threads->pid, thread->tid, &account))
        return false;
    uint64_t now = vp_now(), ran = account.ran, waited = account.waited;
    if (thread->read_at && ran >= thread->ran && waited >= thread->waited) {
        threads->ran += ran - thread->ran;
        thread->steal += (int64_t)(waited - thread->waited);
        thread->idle += (int64_t)(now - thread->read_at - (ran - thread->ran) - (waited - thread->waited));
    }
    thread->read_at = now;
    thread->ran = ran;
    thread->waited = waited;
    return true;
}

void vp_kvm_threads_see(struct vp_kvm_threads *threads, uint64_t time, uint64_t weight)
{
    if (threads->accounted && time >= threads->accounted) {
        threads->settled_weight = threads->weight;
        threads->settled_ran = (double)(threads->ran - threads->ran_by_then);
        threads->accounted = 0;
    }
    threads->weight += time >= threads->met ? (double)weight : 0;
}

double vp_kvm_threads_speed(const struct vp_kvm_threads *threads, double nominal)
{
    const double nominal_time = 50.0 * VP_MILLISECOND; /* so that the first few samples do not decide */
    return (threads->settled_weight + nominal * nominal_time) / (threads->settled_ran + nominal_time);
}

void vp_kvm_threads_see_sleep(struct vp_kvm_threads *threads, uint32_t tid, const struct vp_sample *sample)
{
    struct vp_kvm_thread *thread = vp_kvm_thread_find(threads, tid);
    if (!thread || !vp_mode_stands_still(sample->mode))
        return;
    struct vp_standstill *sleep = &thread->sleeps[thread->looks++ % VP_KVM_SLEEPS_KEPT];
    const char *cause =
        sample->mode == VP_MODE_HOST_BLOCKED && sample->depth > 1 ? sample->frames[1].symbol : NULL;
    thread->looks_were_own = false;
    sleep->mode = sample->mode;
    snprintf(sleep->cause, sizeof sleep->cause, "%s", cause ? cause : "");
}

/* Where the host swaps, the probe too may wait for the guest's pages, and take no looks. */
static void look_without_probe(const struct vp_kvm_threads *threads, struct vp_kvm_thread *thread)
{
    struct vp_proc_status status;
    if (thread->looks > thread->looks_used || !vp_proc_status(threads->pid, thread->tid, &status))
        return;
    if (status.state != 'D' && !thread->awaits_pages && !(status.state == 'S' && thread->looks_were_own))
        return;
    thread->sleeps[thread->looks++ % VP_KVM_SLEEPS_KEPT] =
        status.state == 'D'    ? vp_explain_sleep(threads->pid, thread->tid)
        : thread->awaits_pages ? VP_KVM_AWAITS_PAGES
                               : (struct vp_standstill){.mode = VP_MODE_IDLE};
    thread->looks_were_own = true;
}

/* The looks since the last account take turns. If there were none, those before them do. */
static struct vp_standstill next_sleep(struct vp_kvm_thread *thread)
{
    if (thread->looks > thread->looks_used)
        thread->batch = VP_MIN(thread->looks - thread->looks_used, (uint64_t)VP_KVM_SLEEPS_KEPT);
    thread->looks_used = thread->looks;
    return thread->batch
               ? thread->sleeps[(thread->looks - 1 - thread->turn++ % thread->batch) % VP_KVM_SLEEPS_KEPT]
               : (struct vp_standstill){.mode = VP_MODE_IDLE};
}

struct spread {
    struct vp_sample sample; /* its time is the end */
    uint64_t since, interval;
    const struct vp_sink *sink;
};

static void emit_samples(struct vp_kvm_threads *threads, struct vp_kvm_thread *thread, struct spread spread,
                         bool asleep)
{
    struct vp_sample sample = spread.sample;
    int64_t *backlog = asleep ? &thread->idle : &thread->steal;
    uint64_t count = *backlog > 0 ? (uint64_t)*backlog / spread.interval : 0,
             span = sample.time - spread.since;
    struct vp_proc_status status;
    bool explains =
        !asleep && count > 0 && threads->neighbours && vp_proc_status(threads->pid, thread->tid, &status);
    *backlog -= (int64_t)(count * spread.interval);
    for (uint64_t i = 0; i < count; i++) {
        struct vp_standstill why = asleep     ? next_sleep(thread)
                                   : explains ? vp_explain_wait(&threads->quotas, threads->neighbours,
                                                                thread->tid, status.cpu, spread.interval)
                                              : (struct vp_standstill){.mode = VP_MODE_STEAL};
        threads->frames.count = 0;
        vp_standstill_push_marks(&threads->frames, sample.machine, why.mode, why.cause);
        sample.time = spread.since + span / count * i;
        sample.mode = why.mode;
        sample.task = vp_standstill_task(why.mode);
        sample.frames = threads->frames.at;
        sample.depth = threads->frames.count;
        vp_emit_sample(spread.sink, &sample);
    }
}

void vp_kvm_threads_account(struct vp_kvm_threads *threads, uint64_t interval, uint64_t weight, bool stacks,
                            bool last, const struct vp_sink *sink)
{
    bool any_new = false;
    threads->quotas.pid = threads->pid;
    VP_EACH (thread, &threads->all) {
        uint64_t since = thread->read_at;
        if (!since && threads->neighbours) {
            vp_quotas_meet(&threads->quotas, thread->tid);
            vp_host_neighbours_start(threads->neighbours);
        }
        bool is_read = read_times(threads, thread);
        any_new |= is_read && !since;
        if (!is_read || !since)
            continue;
        struct spread spread = {{.time = thread->read_at,
                                 .weight = weight,
                                 .machine = threads->machine,
                                 .cpu = thread->vcpu,
                                 .event = threads->event,
                                 .end = stacks ? VP_END_COMPLETE : VP_END_NOT_RECORDED},
                                since,
                                interval,
                                sink};
        emit_samples(threads, thread, spread, false);
        if (thread->idle >= (int64_t)interval)
            look_without_probe(threads, thread);
        spread.since = thread->idle_since = thread->idle_since ? thread->idle_since : since;
        if (thread->looks == 0 && !last && thread->read_at - spread.since < PATIENCE_WITH_LOOKS)
            continue;
        emit_samples(threads, thread, spread, true);
        thread->idle_since = 0;
    }
    threads->accounted = vp_now();
    if (any_new) { /* it may have had samples already, in time that is not known */
        threads->met = threads->accounted;
        threads->ran_by_then = threads->ran;
        threads->weight = 0;
    }
}

void vp_kvm_threads_free(struct vp_kvm_threads *threads)
{
    VP_EACH (thread, &threads->all)
        vp_kvm_exit_watch_close(&thread->interrupts);
    vp_vec_free(&threads->all);
    vp_vec_free(&threads->frames);
    vp_quotas_free(&threads->quotas);
}
