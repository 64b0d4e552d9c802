#include "guest/linux/task_walk.h"

#include "guest/linux/capture.h"
#include "guest/linux/cpu.h"
#include "guest/linux/vma.h"

bool vp_is_on_stack(const struct vp_kernel *kernel, const struct vp_moment *moment, uint64_t stack)
{
    const struct vp_registers *registers = &moment->state->registers;
    return registers->value[vp_arch_of(registers->abi)->sp] - stack <= kernel->stack_size;
}

static enum vp_stack_end walk_user(const struct vp_task_walk *walk, const struct vp_moment *moment,
                                   const struct vp_registers *registers, bool pc_lags, vp_frames *frames)
{
    bool foreign = moment->state->flags & VP_VCPU_FOREIGN_CODE;
    if (foreign || !vp_mappings_readable(walk->kernel)) {
        vp_vec_push(frames, (struct vp_frame){.address = registers->value[vp_arch_of(registers->abi)->pc],
                                              .mode = VP_MODE_USER,
                                              .unnamed = foreign ? VP_UNNAMED_FOREIGN_CODE
                                                                 : VP_UNNAMED_GUEST_LAYOUT_UNKNOWN});
        return foreign ? VP_END_FOREIGN_CODE : VP_END_GUEST_UNKNOWN;
    }
    struct vp_space space = vp_vcpu_space(moment->space.ram, moment->state, 0);
    bool may_switch = !(moment->state->flags & VP_VCPU_USER) &&
                      vp_is_on_stack(walk->kernel, moment, walk->task->stack) &&
                      vp_captures_through_own_root(walk->kernel);
    if (may_switch || (moment->state->flags & VP_VCPU_OLD_ROOT))
        space.root = vp_task_root(walk->kernel, walk->task);
    struct vp_user_sample sample = {.task = walk->task,
                                    .space = &space,
                                    .registers = registers,
                                    .stack = moment->stacks ? moment->copied : NULL,
                                    .time = moment->state->time,
                                    .pc_lags = pc_lags,
                                    .copies = frames->count == 0 ? moment->copies : NULL,
                                    .postponed = moment->postponed};
    return vp_user_walk(walk->user, &sample, frames);
}

enum vp_stack_end vp_task_walk_from_user(const struct vp_task_walk *walk, const struct vp_moment *moment,
                                         vp_frames *frames)
{
    return walk_user(walk, moment, &moment->state->registers, moment->state->flags & VP_VCPU_PC_LAGS, frames);
}

enum vp_stack_end vp_task_walk_from_kernel(const struct vp_task_walk *walk, const struct vp_moment *moment,
                                           vp_frames *frames)
{
    const struct vp_guest_task *task = walk->task;
    struct vp_kernel_trace *trace = walk->trace;
    struct vp_kernel_walk own = {walk->kernel,           walk->code,
                                 moment->copied,         walk->task_pointer,
                                 task ? task->stack : 0, moment->state->flags & VP_VCPU_PC_LAGS,
                                 moment->state->parked};
    walk->kernel->cpu->unwind(&own, &moment->state->registers, trace);
    for (size_t i = 0; i < trace->depth; i++) {
        struct vp_frame frame = vp_code_frame(walk->code, trace->address[i]);
        frame.flags |= trace->guessed[i] ? VP_FRAME_GUESSED : 0;
        vp_vec_push(frames, frame);
    }
    if (!task) {
        /* Without the task, neither its own stack nor the user's was copied. */
        bool wants_task = trace->user.abi || trace->end == VP_END_COPY_TOO_SHORT;
        return wants_task ? VP_END_GUEST_UNKNOWN : trace->end;
    }
    if (trace->end != VP_END_COMPLETE || task->kernel_only)
        return trace->end;
    if (!trace->user.abi || task->in_exec || !task->identity.mm)
        return VP_END_NO_USER_STATE;

    size_t depth = frames->count;
    enum vp_stack_end end = walk_user(walk, moment, &trace->user, false, frames);
    if (end != VP_END_GUEST_TASK_GONE)
        return end;
    frames->count = depth;
    /* In a context switch the next task's page tables are loaded first. */
    return vp_task_is_unchanged(walk->kernel, task) ? VP_END_NO_USER_STATE : end;
}

struct vp_task vp_task_of(const struct vp_guest_task *task)
{
    if (task->identity.tid == 0)
        return vp_standstill_task(VP_MODE_IDLE);
    return (struct vp_task){task->pid, (uint32_t)task->identity.tid, task->process, task->thread,
                            task->cgroup};
}
