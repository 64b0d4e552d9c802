#include "source/perf/off_cpu.h"

#include "base/proc.h"
#include "stream/held.h"
#include "stream/wait.h"

struct thread {
    struct vp_sample *away; /* since its `time`; NULL while it runs */
    const struct vp_sink *owner;
    uint64_t carried; /* less than one interval */
    uint64_t exited;
    bool preempted;
};

static struct thread *thread_for(struct vp_off_cpu *off, uint32_t tid)
{
    struct thread *thread = vp_map_get_pointer(&off->threads, tid);
    if (!thread) {
        thread = vp_new(struct thread);
        /* From a random start, so that even a thread with one short wait has its due on average. */
        thread->carried = vp_hash_mix(vp_hash_seed, tid) % off->interval;
        vp_map_put_pointer(&off->threads, tid, thread);
    }
    return thread;
}

static void hold(void *context, const struct vp_event *event)
{
    struct vp_off_cpu *off = context;
    struct thread *thread = thread_for(off, event->sample->task.tid);
    free(thread->away);
    thread->away = vp_sample_hold(event->sample, &(size_t){0});
    thread->owner = off->owner;
    thread->preempted = false;
}

void vp_off_cpu_leave(struct vp_off_cpu *off, struct vp_event *sample)
{
    const struct thread *thread = vp_map_get_pointer(&off->threads, sample->tid);
    if (sample->tid == 0 || sample->tid == VP_NO_TASK ||
        (thread && thread->exited && sample->time - thread->exited < VP_EXIT_GRACE))
        return;
    off->holder = (struct vp_sink){hold, off};
    off->owner = sample->raw.owner;
    sample->raw.owner = &off->holder;
    vp_emit(off->sink, sample);
}

void vp_off_cpu_preempted(struct vp_off_cpu *off, uint32_t tid)
{
    struct thread *thread = vp_map_get_pointer(&off->threads, tid);
    if (thread)
        thread->preempted = true;
}

/* The leaf is always the scheduler, so a frame that says how the thread left takes the top. */
static void emit_until(struct vp_off_cpu *off, struct thread *thread, uint64_t time)
{
    struct vp_sample sample = *thread->away;
    thread->away->time = VP_MAX(time, sample.time);
    thread->carried += thread->away->time - sample.time;
    if (thread->carried < off->interval)
        return;
    sample.repeats = thread->carried / off->interval - 1;
    sample.weight = off->interval;
    thread->carried %= off->interval;
    sample.wait.state = thread->preempted ? 'R' : 0;
    sample.wait.kind = vp_wait_kind_of((char)sample.wait.state, sample.frames, sample.depth);
    off->frames.count = 0;
    vp_wait_push_marks(&off->frames, sample.machine, thread->preempted, "");
    for (size_t i = 0; sample.end != VP_END_NOT_RECORDED && i < sample.depth; i++)
        vp_vec_push(&off->frames, sample.frames[i]);
    sample.frames = off->frames.at;
    sample.depth = off->frames.count;
    sample.code.length = 0;
    vp_emit(thread->owner ? thread->owner : off->sink,
            &(struct vp_event){
                .kind = VP_EVENT_SAMPLE, .machine = sample.machine, .time = time, .sample = &sample});
}

void vp_off_cpu_return(struct vp_off_cpu *off, uint32_t tid, uint64_t time)
{
    struct thread *thread = vp_map_get_pointer(&off->threads, tid);
    if (!thread || !thread->away)
        return;
    emit_until(off, thread, time);
    free(thread->away);
    thread->away = NULL;
}

void vp_off_cpu_exit(struct vp_off_cpu *off, uint32_t tid, uint64_t time)
{
    struct thread *thread = thread_for(off, tid);
    free(thread->away);
    *thread = (struct thread){.exited = time};
}

void vp_off_cpu_settle(struct vp_off_cpu *off, uint64_t time)
{
    VP_FREED vp_ids gone = {0};
    size_t position = 0;
    for (const struct vp_map_slot *slot; (slot = vp_map_next(&off->threads, &position));) {
        struct thread *thread = (struct thread *)(uintptr_t)slot->value;
        if (thread->away)
            emit_until(off, thread, time);
        else if (thread->exited && time > thread->exited + VP_EXIT_GRACE)
            vp_vec_push(&gone, (uint32_t)slot->key);
    }
    VP_EACH (tid, &gone) {
        free(vp_map_get_pointer(&off->threads, *tid));
        vp_map_remove(&off->threads, *tid);
    }
}

void vp_off_cpu_free(struct vp_off_cpu *off)
{
    size_t position = 0;
    for (struct thread *thread; (thread = vp_map_next_pointer(&off->threads, &position));) {
        free(thread->away);
        free(thread);
    }
    vp_map_free(&off->threads);
    vp_vec_free(&off->frames);
}
