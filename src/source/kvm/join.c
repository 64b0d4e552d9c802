#include "source/kvm/join.h"

#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "source/kvm/cpu.h"
#include "stream/held.h"

/* Which half is stamped first depends on the kernel. */
#define WIDEST_GAP (400 * VP_MICROSECOND)
#define CAUSE_LIFETIME (2 * VP_SECOND)
#define MOST_WAITING (256 * VP_MIB)

struct vp_kvm_half {
    struct vp_sample *sample;
    size_t size;
    uint32_t tid;
    const char *reason; /* NULL for the host's half */
    enum vp_kvm_role role;
    bool done;
};

static struct vp_kvm_half *hold(struct vp_kvm_join *join, const struct vp_sample *sample, uint32_t tid)
{
    struct vp_kvm_half *half = vp_new(struct vp_kvm_half);
    half->sample = vp_sample_hold(sample, &half->size);
    half->tid = tid;
    join->bytes += half->size;
    return vp_vec_push(&join->waiting, half);
}

static void drop(struct vp_kvm_join *join, struct vp_kvm_half *half)
{
    join->bytes -= half->size;
    free(half->sample);
    free(half);
}

static void add_marker(struct vp_kvm_join *join, const char *name)
{
    struct vp_frame marker = vp_mark(&join->image, "[kvm]", name, join->host_machine);
    marker.mode = VP_MODE_HOST;
    vp_vec_push(&join->frames, marker);
}

/* The work's `cpu` is the vCPU. `cause` may be NULL. */
static void emit(struct vp_kvm_join *join, const struct vp_sample *work, const struct vp_kvm_half *cause)
{
    char marker[64] = "[host]", vcpu[24];
    snprintf(vcpu, sizeof vcpu, "[vcpu %u]", work->cpu);
    if (cause)
        snprintf(marker, sizeof marker, "[exit %s]", cause->reason);
    bool on_vcpu = work->cpu != VP_NO_CPU, stacks = work->end != VP_END_NOT_RECORDED;
    struct vp_sample out = {
        .time = work->time,
        .weight = work->weight,
        .machine = join->machine,
        .cpu = work->cpu,
        .event = work->event,
        .mode = VP_MODE_HOST,
        .end = work->end,
        .data_address = work->data_address,
        .repeats = work->repeats,
        .wait = work->wait,
        .task = cause ? cause->sample->task
                      : (struct vp_task){VP_NO_TASK, VP_NO_TASK, "[host]", on_vcpu ? vcpu : work->task.thread,
                                         ""},
    };
    /* A VMM's threads sleep whenever its guest has no work for them. */
    out.wait.kind = out.wait.kind == VP_WAIT_SLEEP ? VP_WAIT_IDLE : out.wait.kind;
    join->frames.count = 0;
    if (work->frames[0].unnamed == VP_UNNAMED_IN_GUEST) {
        /* It came after the exit, while perf still took it for the guest's, and so has no stack. */
        add_marker(join, vp_kvm_cpu.hides_host_work ? "[in KVM]" : "[world switch]");
        out.end = stacks ? VP_END_COMPLETE : work->end;
    } else {
        for (size_t i = 0; i < work->depth; i++) {
            vp_vec_push(&join->frames, work->frames[i]);
            join->frames.at[i].machine = join->host_machine;
        }
    }
    if (stacks)
        add_marker(join, marker);
    for (size_t i = 0; stacks && cause && i < cause->sample->depth; i++)
        vp_vec_push(&join->frames, cause->sample->frames[i]);
    if (out.end == VP_END_COMPLETE && on_vcpu)
        out.end = cause ? cause->sample->end : VP_END_NO_VCPU_STATE;
    out.frames = join->frames.at;
    out.depth = join->frames.count;
    vp_kvm_pool_put(join->pool, &out, cause ? cause->role : VP_KVM_ALONE, 0);
}

void vp_kvm_join_work(struct vp_kvm_join *join, const struct vp_sample *work, uint32_t vcpu, bool has_cause)
{
    struct vp_sample own = *work;
    own.cpu = vcpu;
    if (has_cause && join->bytes < MOST_WAITING)
        hold(join, &own, work->task.tid);
    else
        emit(join, &own, NULL);
}

void vp_kvm_join_cause(struct vp_kvm_join *join, const struct vp_sample *cause, uint32_t counter,
                       uint32_t tid, const char *reason, enum vp_kvm_role role)
{
    if (join->bytes >= MOST_WAITING)
        return;
    struct vp_kvm_half *half = hold(join, cause, tid);
    half->sample->event = counter;
    half->reason = reason;
    half->role = role;
}

static int compare_halves(const void *left, const void *right)
{
    const struct vp_kvm_half *a = *(struct vp_kvm_half *const *)left,
                             *b = *(struct vp_kvm_half *const *)right;
    if (a->tid != b->tid)
        return VP_COMPARE(a->tid, b->tid);
    return a->sample->event != b->sample->event ? VP_COMPARE(a->sample->event, b->sample->event)
                                                : VP_COMPARE(a->sample->time, b->sample->time);
}

/* UINT64_MAX unless the half at `index` could be the work's cause. */
static uint64_t gap_to(const struct vp_kvm_join *join, const struct vp_kvm_half *work, size_t index)
{
    const struct vp_kvm_half *cause = index < join->waiting.count ? join->waiting.at[index] : NULL;
    if (!cause || !cause->reason || cause->done || cause->tid != work->tid ||
        cause->sample->event != work->sample->event)
        return UINT64_MAX;
    return VP_MAX(cause->sample->time, work->sample->time) - VP_MIN(cause->sample->time, work->sample->time);
}

void vp_kvm_join_settle(struct vp_kvm_join *join, uint64_t time)
{
    vp_vec_sort(&join->waiting, compare_halves);
    for (size_t i = 0; i < join->waiting.count; i++) {
        struct vp_kvm_half *work = join->waiting.at[i];
        if (work->reason || work->sample->time >= time)
            continue;
        size_t nearest = gap_to(join, work, i - 1) <= gap_to(join, work, i + 1) ? i - 1 : i + 1;
        struct vp_kvm_half *cause =
            gap_to(join, work, nearest) <= WIDEST_GAP ? join->waiting.at[nearest] : NULL;
        emit(join, work->sample, cause);
        work->done = true;
        if (cause)
            cause->done = true;
    }
    size_t kept = 0;
    VP_EACH (half, &join->waiting) {
        if (!(*half)->done && (time < CAUSE_LIFETIME || (*half)->sample->time > time - CAUSE_LIFETIME))
            join->waiting.at[kept++] = *half;
        else
            drop(join, *half);
    }
    join->waiting.count = kept;
}

void vp_kvm_join_free(struct vp_kvm_join *join)
{
    VP_EACH (half, &join->waiting)
        drop(join, *half);
    vp_vec_free(&join->waiting);
    vp_vec_free(&join->frames);
}
