#include "guest/linux/linux.h"

#include "guest/linux/stack.h"
#include "guest/linux/user.h"

struct cpu {
    uint64_t gdt_base, task_pointer;
    bool settled;
};

struct vp_linux {
    struct vp_kernel *kernel;
    struct vp_code *code;
    struct vp_user *user;
    struct vp_guest_task task;
    struct vp_kernel_trace trace;
    struct cpu cpus[VP_MAX_VCPUS];
};

struct vp_linux *vp_linux_new(struct vp_kernel *kernel, const struct vp_file_finder *finder)
{
    struct vp_linux *system = vp_new(struct vp_linux);
    system->kernel = kernel;
    system->code = vp_code_new(kernel);
    system->user = vp_user_new(kernel, finder);
    return system;
}

void vp_linux_free(struct vp_linux *system)
{
    if (!system)
        return;
    vp_user_free(system->user);
    vp_code_free(system->code);
    vp_kernel_free(system->kernel);
    free(system);
}

struct vp_kernel *vp_linux_kernel(const struct vp_linux *system)
{
    return system->kernel;
}

void vp_linux_meet(struct vp_linux *system, const struct vp_vcpu_state *state)
{
    struct cpu *cpu = state->vcpu < VP_MAX_VCPUS ? &system->cpus[state->vcpu] : NULL;
    if (cpu && (!cpu->settled || (state->gdt_base && cpu->gdt_base != state->gdt_base))) {
        cpu->gdt_base = state->gdt_base;
        cpu->task_pointer = vp_task_pointer_of(system->kernel, state, &cpu->settled);
    }
}

struct vp_capture_plan vp_linux_plan(const struct vp_linux *system, uint32_t vcpu)
{
    return vp_task_plan(system->kernel, vcpu < VP_MAX_VCPUS ? system->cpus[vcpu].task_pointer : 0);
}

static bool find_task(struct vp_linux *system, const struct vp_moment *moment)
{
    const struct vp_kernel *kernel = system->kernel;
    const struct vp_vcpu_state *state = moment->state;
    if (!vp_tasks_readable(kernel) || state->vcpu >= VP_MAX_VCPUS)
        return false;
    if (moment->task)
        return vp_task_read(kernel, moment->task, moment->copied, &system->task);

    /* The CPU has run on since, so its task counts only if the registers bear it out. */
    if (!vp_task_read(kernel, vp_peek_word(kernel, system->cpus[state->vcpu].task_pointer), NULL,
                      &system->task))
        return false;
    if (state->flags & VP_VCPU_USER)
        return vp_task_still_owns(kernel, &system->task, &moment->space);
    return state->registers.value[vp_arch_of(state->registers.abi)->sp] - system->task.stack <=
           kernel->stack_size;
}

static enum vp_stack_end walk_user(struct vp_linux *system, const struct vp_moment *moment,
                                   const struct vp_registers *registers, bool pc_lags, vp_frames *frames)
{
    struct vp_user_sample sample = {
        &system->task,       &moment->space, registers,      moment->stacks ? moment->copied : NULL,
        moment->state->time, pc_lags,        moment->scratch};
    return vp_user_walk(system->user, &sample, frames);
}

static enum vp_stack_end walk_kernel(struct vp_linux *system, const struct vp_moment *moment, bool has_task,
                                     vp_frames *frames)
{
    const struct vp_guest_task *task = &system->task;
    struct vp_kernel_trace *trace = &system->trace;
    struct vp_capture_plan plan = vp_linux_plan(system, moment->state->vcpu);
    struct vp_kernel_walk walk = {system->kernel,
                                  system->code,
                                  moment->copied,
                                  &plan,
                                  has_task ? task->stack : 0,
                                  moment->state->flags & VP_VCPU_PC_LAGS};
    vp_kernel_unwind(&walk, &moment->state->registers, trace);
    for (size_t i = 0; i < trace->depth; i++) {
        struct vp_frame frame = vp_code_frame(system->code, trace->address[i]);
        frame.flags |= trace->guessed[i] ? VP_FRAME_GUESSED : 0;
        vp_vec_push(frames, frame);
    }
    if (!has_task) {
        /* Without the task, neither its own stack nor the user's was copied. */
        bool wants_task = trace->user.abi || trace->end == VP_END_COPY_TOO_SHORT;
        return wants_task ? VP_END_GUEST_UNKNOWN : trace->end;
    }
    if (trace->end != VP_END_COMPLETE || task->kernel_only)
        return trace->end;
    if (!trace->user.abi || task->in_exec || !task->identity.mm)
        return VP_END_NO_USER_STATE;

    size_t depth = frames->count;
    enum vp_stack_end end = walk_user(system, moment, &trace->user, false, frames);
    if (end != VP_END_GUEST_TASK_GONE)
        return end;
    frames->count = depth;
    /* In a context switch the next task's page tables are loaded first. */
    return vp_task_is_unchanged(system->kernel, task) ? VP_END_NO_USER_STATE : end;
}

enum vp_stack_end vp_linux_resolve(struct vp_linux *system, const struct vp_moment *moment,
                                   struct vp_task *task, vp_frames *frames)
{
    const struct vp_vcpu_state *state = moment->state;
    const struct vp_guest_task *own = &system->task;
    vp_code_next_sample(system->code);
    bool has_task = !(state->flags & VP_VCPU_HALTED) && find_task(system, moment);
    if (has_task && own->identity.tid == 0)
        *task = (struct vp_task){0, 0, "[idle]", "[idle]", ""};
    else if (has_task)
        *task =
            (struct vp_task){own->pid, (uint32_t)own->identity.tid, own->process, own->thread, own->cgroup};

    if ((state->flags & VP_VCPU_USER) && has_task)
        return walk_user(system, moment, &state->registers, state->flags & VP_VCPU_PC_LAGS, frames);
    if (state->flags & VP_VCPU_USER) {
        uint8_t why = !vp_tasks_readable(system->kernel) ? VP_UNNAMED_GUEST_LAYOUT_UNKNOWN
                      : moment->task                     ? VP_UNNAMED_GUEST_CORRUPT
                                                         : VP_UNNAMED_GUEST_TASK_GONE;
        vp_vec_push(frames, (struct vp_frame){.address = moment->pc, .mode = VP_MODE_USER, .unnamed = why});
        return why == VP_UNNAMED_GUEST_TASK_GONE ? VP_END_GUEST_TASK_GONE : VP_END_GUEST_UNKNOWN;
    }
    if (moment->stacks && vp_arch_of(state->registers.abi)->word == system->kernel->word)
        return walk_kernel(system, moment, has_task, frames);
    vp_vec_push(frames, vp_code_frame(system->code, moment->pc));
    return VP_END_GUEST_UNKNOWN;
}
