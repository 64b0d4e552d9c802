#include "guest/linux/waits/sleeper.h"

#include "base/clock.h"
#include "guest/backlog.h"
#include "guest/capture.h"
#include "guest/linux/capture.h"
#include "guest/linux/cpu.h"
#include "guest/linux/waits/object.h"
#include "stream/held.h"
#include "stream/wait.h"

static void begin(struct vp_sleepers *sleepers)
{
    sleepers->guest->ram.allowance = VP_READS_PER_SAMPLE;
    vp_ram_forget(&sleepers->guest->ram);
    vp_code_next_sample(sleepers->code);
    vp_user_tend(sleepers->user, vp_now());
    sleepers->frames.count = 0;
}

static struct vp_task_walk walk_of(struct vp_sleepers *sleepers, uint64_t task_pointer)
{
    return (struct vp_task_walk){sleepers->kernel, sleepers->code,   sleepers->user,
                                 &sleepers->task,  &sleepers->trace, task_pointer};
}

static void drop_postponed(struct vp_sleeper *sleeper)
{
    if (sleeper->postponed)
        sleeper->postponed->free(sleeper->postponed);
    sleeper->postponed = NULL;
}

/* VP_END_COMPLETE if it has filled the snapshot. */
static enum vp_stack_end copy_stacks(struct vp_sleepers *sleepers, const struct vp_look *look)
{
    const struct vp_kernel *kernel = sleepers->kernel;
    struct vp_guest_common *guest = sleepers->guest;
    const struct vp_guest_task *task = &sleepers->task;
    struct vp_snapshot *snapshot = &sleepers->snapshot;
    /* The look may have caught it on its way out, before it had saved its stack pointer. */
    if (!vp_has_stood_still(kernel, task->identity.address, look))
        return VP_END_TASK_MOVED;
    uint64_t root = vp_task_root(kernel, task);
    snapshot->state = (struct vp_vcpu_state){.time = vp_now(),
                                             .page_root = root ? root : kernel->space.root,
                                             .paging = kernel->space.paging,
                                             .flags = VP_VCPU_HELD};
    bool found = kernel->cpu->saved_registers(kernel, task, &snapshot->state.registers);
    if (found) {
        struct vp_stack_limits limits = vp_guest_stack_limits(&guest->options);
        struct vp_builder b = vp_builder_on(&sleepers->program);
        vp_write_sleeper_capture(&b, kernel, task->identity.address, &limits);
        found = vp_builder_finish(&b);
        vp_capture(&guest->options.memory, guest->ram.lasting, &sleepers->program, &guest->processes,
                   snapshot);
    }
    return !vp_has_stood_still(kernel, task->identity.address, look) ? VP_END_TASK_MOVED
           : found                                                   ? VP_END_COMPLETE
                                                                     : VP_END_GUEST_UNKNOWN;
}

static enum vp_stack_end unwind(struct vp_sleepers *sleepers, const struct vp_look *look,
                                struct vp_sleeper *out)
{
    const struct vp_snapshot *snapshot = &sleepers->snapshot;
    const struct vp_vcpu_state *state = &snapshot->state;
    sleepers->frames.count = 0;
    drop_postponed(out);
    enum vp_stack_end end = copy_stacks(sleepers, look);
    if (end != VP_END_COMPLETE)
        return end;
    struct vp_moment moment = {.snapshot = snapshot,
                               .state = state,
                               .space = {&sleepers->guest->ram, state->page_root, state->paging},
                               .task = snapshot->task,
                               .copied = vp_snapshot_windows(snapshot, sleepers->windows),
                               .stacks = true,
                               .postponed = sleepers->guest->options.wishes ? &out->postponed : NULL};
    struct vp_task_walk walk = walk_of(sleepers, 0);
    return vp_task_walk_from_kernel(&walk, &moment, &sleepers->frames);
}

static void hold(struct vp_sleepers *sleepers, struct vp_sample sample, const char *object,
                 struct vp_sleeper *out)
{
    sleepers->marked.count = 0;
    vp_wait_push_marks(&sleepers->marked, 0, sample.wait.state == 'R', object);
    VP_EACH (frame, &sleepers->frames)
        vp_vec_push(&sleepers->marked, *frame);
    sample.task = vp_task_of(&sleepers->task);
    sample.frames = sleepers->marked.at;
    sample.depth = sleepers->marked.count;
    out->sample = vp_sample_hold(&sample, &(size_t){0});
    out->kernel_only = sleepers->task.kernel_only;
}

static enum vp_wait_kind kind_of(const struct vp_sleepers *sleepers, const struct vp_look *look)
{
    const struct vp_guest_task *task = &sleepers->task;
    enum vp_wait_kind kind = vp_wait_kind_of((char)look->state, sleepers->frames.at, sleepers->frames.count);
    if (look->on_cpu)
        return VP_WAIT_RUNNING;
    if (kind != VP_WAIT_CPU && kind != VP_WAIT_LOCK &&
        vp_peek_bit(sleepers->kernel, task->identity.address, VP_F_TASK_IN_IOWAIT))
        return VP_WAIT_IO;
    return kind == VP_WAIT_SLEEP && task->kernel_only ? VP_WAIT_IDLE : kind;
}

struct vp_sleeper vp_sleeper_read(struct vp_sleepers *sleepers, uint64_t task, const struct vp_look *look,
                                  const struct vp_map *threads)
{
    const struct vp_kernel *kernel = sleepers->kernel;
    struct vp_sleeper out = {0};
    begin(sleepers);
    if (!look->state || !vp_task_read(kernel, task, NULL, &sleepers->task) ||
        sleepers->task.identity.tid == 0 || sleepers->task.identity.start_time != look->start_time)
        return out;
    enum vp_stack_end end = !sleepers->guest->options.stacks ? VP_END_NOT_RECORDED
                            : look->on_cpu                   ? VP_END_TASK_RUNS
                                                             : unwind(sleepers, look, &out);
    /* That walk has found the process's runtime, whose frames can now be copied. */
    if (end == VP_END_RUNTIME_NOT_COPIED)
        end = unwind(sleepers, look, &out);
    struct vp_wait_object object = {0};
    if (sleepers->frames.count > 0 && (look->state == 'S' || look->state == 'D')) {
        const struct vp_registers *registers = &sleepers->snapshot.state.registers;
        vp_find_wait_object(&(struct vp_waiter){kernel, &sleepers->task, sleepers->windows,
                                                registers->value[vp_arch_of(registers->abi)->sp],
                                                &sleepers->trace.user, sleepers->frames.at,
                                                sleepers->frames.count, threads},
                            &object);
        /* Unlike the stack, that was read live. */
        if (*object.text && !vp_has_stood_still(kernel, task, look))
            object = (struct vp_wait_object){0};
    }
    hold(sleepers,
         (struct vp_sample){
             .cpu = VP_NO_CPU,
             .mode = VP_MODE_KERNEL,
             .end = end,
             .wait = {object.owner, kind_of(sleepers, look), look->on_cpu ? 'R' : (uint16_t)look->state}},
         object.text, &out);
    return out;
}

struct vp_sleeper vp_sleeper_of_vcpu(struct vp_sleepers *sleepers, const struct vp_moment *moment,
                                     uint64_t task_pointer)
{
    struct vp_sleeper out = {0};
    struct vp_moment own = *moment;
    bool in_user = moment->state->flags & VP_VCPU_USER;
    own.stacks = true;
    own.copies = NULL;
    own.postponed = sleepers->guest->options.wishes ? &out.postponed : NULL;
    begin(sleepers);
    if (!vp_task_read(sleepers->kernel, moment->task, moment->copied, &sleepers->task) ||
        sleepers->task.identity.tid == 0 ||
        (!in_user && vp_arch_of(moment->state->registers.abi)->word != sleepers->kernel->word))
        return out;
    struct vp_task_walk walk = walk_of(sleepers, task_pointer);
    enum vp_stack_end end =
        (in_user ? vp_task_walk_from_user : vp_task_walk_from_kernel)(&walk, &own, &sleepers->frames);
    hold(sleepers,
         (struct vp_sample){.cpu = moment->state->vcpu,
                            .mode = in_user ? VP_MODE_USER : VP_MODE_KERNEL,
                            .end = end,
                            .wait = {.kind = VP_WAIT_RUNNING, .state = 'R'}},
         "", &out);
    return out;
}

void vp_sleeper_emit(struct vp_sleepers *sleepers, struct vp_sleeper *sleeper, uint64_t time, uint64_t weight)
{
    sleeper->sample->time = time;
    sleeper->sample->weight = weight;
    if (!sleeper->postponed) {
        vp_emit_sample(&sleepers->guest->options.names, sleeper->sample);
        return;
    }
    vp_backlog_add(sleepers->guest->backlog, sleeper->sample, sleeper->postponed,
                   (struct vp_end_rule){VP_END_COUNT, VP_END_COUNT});
    sleeper->postponed = NULL;
    vp_sleeper_free(sleeper);
}

void vp_sleeper_free(struct vp_sleeper *sleeper)
{
    drop_postponed(sleeper);
    free(sleeper->sample);
    sleeper->sample = NULL;
}

bool vp_sleepers_await_files(const struct vp_sleepers *sleepers)
{
    return sleepers->guest->options.wishes && sleepers->guest->options.wishes->awaits_answer;
}

void vp_sleepers_count_loss(const struct vp_sleepers *sleepers, enum vp_loss cause)
{
    vp_emit_lost(&sleepers->guest->options.names, (struct vp_lost){vp_now(), 1, 0, VP_NO_CPU, cause});
}

void vp_sleepers_free(struct vp_sleepers *sleepers)
{
    if (!sleepers)
        return;
    vp_vec_free(&sleepers->frames);
    vp_vec_free(&sleepers->marked);
    free(sleepers);
}
