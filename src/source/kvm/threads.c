#include "source/kvm/threads.h"

#include "base/clock.h"
#include "base/file.h"
#include "source/kvm/vmm.h"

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
        threads->settled_ran = (double)threads->ran;
        threads->accounted = 0;
    }
    threads->weight += (double)weight;
}

double vp_kvm_threads_speed(const struct vp_kvm_threads *threads, double nominal)
{
    const double nominal_time = 50.0 * VP_MILLISECOND; /* so that the first few samples do not decide */
    return (threads->settled_weight + nominal * nominal_time) / (threads->settled_ran + nominal_time);
}

/* They are spread evenly from `since` to the sample's own time. */
static void emit_samples(struct vp_sample sample, struct vp_image *image, int64_t *backlog, uint64_t interval,
                         uint64_t since, const struct vp_sink *sink)
{
    if (!image->path)
        *image = vp_image_new(sample.task.thread, VP_IMAGE_GENERATED);
    sample.frames = &(struct vp_frame){
        .image = image, .symbol = image->path, .machine = sample.machine, .mode = sample.mode};
    sample.depth = 1;
    uint64_t count = *backlog > 0 ? (uint64_t)*backlog / interval : 0, span = sample.time - since;
    *backlog -= (int64_t)(count * interval);
    for (uint64_t i = 0; i < count; i++) {
        sample.time = since + span / count * i;
        vp_emit_sample(sink, &sample);
    }
}

void vp_kvm_threads_account(struct vp_kvm_threads *threads, uint64_t interval, uint64_t weight, bool stacks,
                            const struct vp_sink *sink)
{
    VP_EACH (thread, &threads->all) {
        uint64_t since = thread->read_at;
        if (!read_times(threads, thread) || !since)
            continue;
        struct vp_sample sample = {.time = thread->read_at,
                                   .weight = weight,
                                   .machine = threads->machine,
                                   .cpu = thread->vcpu,
                                   .event = threads->event,
                                   .mode = VP_MODE_IDLE,
                                   .end = stacks ? VP_END_COMPLETE : VP_END_NOT_RECORDED,
                                   .task = {0, 0, "[idle]", "[idle]", ""}};
        emit_samples(sample, &threads->idle, &thread->idle, interval, since, sink);
        sample.mode = VP_MODE_STEAL;
        sample.task = (struct vp_task){VP_NO_TASK, VP_NO_TASK, "[steal]", "[steal]", ""};
        emit_samples(sample, &threads->steal, &thread->steal, interval, since, sink);
    }
    threads->accounted = vp_now();
}

void vp_kvm_threads_free(struct vp_kvm_threads *threads)
{
    VP_EACH (thread, &threads->all)
        vp_kvm_exit_watch_close(&thread->interrupts);
    vp_vec_free(&threads->all);
}
