#include "guest/linux/linux.h"

#include <string.h>

#include "guest/linux/cpu.h"
#include "guest/linux/history.h"
#include "guest/linux/stack.h"
#include "guest/linux/user.h"

struct cpu {
    uint64_t hint, task_pointer;
    bool settled;
};

enum { RECENT_TASKS = 64 };

struct recent_task {
    struct vp_task_identity identity;
    uint64_t stack, root; /* root: 0 until it has been seen in user mode */
};

struct vp_linux {
    struct vp_kernel *kernel;
    struct vp_code *code;
    struct vp_user *user;
    struct vp_guest_task task;
    struct vp_kernel_trace trace;
    struct cpu cpus[VP_MAX_VCPUS];
    struct recent_task recent[RECENT_TASKS];
    size_t recent_count;
    struct vp_history history;
};

struct vp_linux *vp_linux_new(struct vp_kernel *kernel, const struct vp_file_finder *finder,
                              const struct vp_sink *names)
{
    struct vp_linux *system = vp_new(struct vp_linux);
    system->kernel = kernel;
    system->code = vp_code_new(kernel);
    system->user = vp_user_new(kernel, finder, names);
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

void vp_linux_meet(struct vp_linux *system, const struct vp_vcpu_state *state)
{
    struct cpu *cpu = state->vcpu < VP_MAX_VCPUS ? &system->cpus[state->vcpu] : NULL;
    if (cpu && vp_tasks_readable(system->kernel) &&
        (!cpu->settled || (state->cpu_hint && cpu->hint != state->cpu_hint))) {
        cpu->hint = state->cpu_hint;
        cpu->task_pointer = system->kernel->cpu->task_pointer(system->kernel, state, &cpu->settled);
    }
}

uint64_t vp_linux_task_pointer(const struct vp_linux *system, uint32_t vcpu)
{
    return vcpu < VP_MAX_VCPUS ? system->cpus[vcpu].task_pointer : 0;
}

static bool is_on_stack(const struct vp_linux *system, const struct vp_moment *moment, uint64_t stack)
{
    const struct vp_registers *registers = &moment->state->registers;
    return registers->value[vp_arch_of(registers->abi)->sp] - stack <= system->kernel->stack_size;
}

/* Reads the task, if the sample's registers bear out that it is the one. */
static bool try_task(struct vp_linux *system, const struct vp_moment *moment, uint64_t address)
{
    if (!vp_task_read(system->kernel, address, NULL, &system->task))
        return false;
    return moment->state->flags & VP_VCPU_USER
               ? vp_task_still_owns(system->kernel, &system->task, &moment->space)
               : is_on_stack(system, moment, system->task.stack);
}

/* A task that was met before this sample and is unchanged after it. Page tables tell only the process, so
 * they serve for one with a single thread. */
static bool try_recent_tasks(struct vp_linux *system, const struct vp_moment *moment)
{
    bool user = moment->state->flags & VP_VCPU_USER;
    for (struct recent_task *task = system->recent; task < system->recent + RECENT_TASKS; task++) {
        if (!task->identity.address ||
            (user ? task->root != vp_space_table(&moment->space) : !is_on_stack(system, moment, task->stack)))
            continue;
        if (user && vp_peek(system->kernel, task->identity.mm, VP_F_MM_USERS) != 1)
            return false;
        if (try_task(system, moment, task->identity.address) &&
            memcmp(&system->task.identity, &task->identity, sizeof task->identity) == 0)
            return true;
        *task = (struct recent_task){0};
    }
    return false;
}

static void remember_task(struct vp_linux *system, const struct vp_moment *moment)
{
    size_t index = 0;
    while (index < RECENT_TASKS && system->recent[index].identity.address != system->task.identity.address)
        index++;
    index = index < RECENT_TASKS ? index : system->recent_count++ % RECENT_TASKS;
    system->recent[index] =
        (struct recent_task){system->task.identity, system->task.stack,
                             moment->state->flags & VP_VCPU_USER ? vp_space_table(&moment->space) : 0};
}

static bool find_task(struct vp_linux *system, const struct vp_moment *moment)
{
    const struct vp_kernel *kernel = system->kernel;
    if (!vp_tasks_readable(kernel) || moment->state->vcpu >= VP_MAX_VCPUS || moment->late)
        return false;
    if (!moment->task && (moment->state->flags & (VP_VCPU_OLD_ROOT | VP_VCPU_PC_ONLY)))
        return false;
    if (moment->task)
        return vp_task_read(kernel, moment->task, moment->copied, &system->task);
    /* The CPU has run on since, perhaps to another task. */
    if (try_recent_tasks(system, moment))
        return true;
    if (!try_task(system, moment, vp_peek_word(kernel, system->cpus[moment->state->vcpu].task_pointer)))
        return false;
    remember_task(system, moment);
    return true;
}

static enum vp_stack_end walk_user(struct vp_linux *system, const struct vp_moment *moment,
                                   const struct vp_registers *registers, bool pc_lags, vp_frames *frames)
{
    struct vp_space space = moment->space;
    if (moment->state->flags & VP_VCPU_OLD_ROOT)
        space.root = vp_task_root(system->kernel, &system->task);
    struct vp_user_sample sample = {&system->task,
                                    &space,
                                    registers,
                                    moment->stacks ? moment->copied : NULL,
                                    moment->state->time,
                                    pc_lags,
                                    NULL,
                                    0,
                                    NULL};
    sample.copies = frames->count == 0 ? moment->copies : NULL;
    return vp_user_walk(system->user, &sample, frames);
}

static enum vp_stack_end walk_kernel(struct vp_linux *system, const struct vp_moment *moment, bool has_task,
                                     vp_frames *frames)
{
    const struct vp_guest_task *task = &system->task;
    struct vp_kernel_trace *trace = &system->trace;
    struct vp_kernel_walk walk = {system->kernel,
                                  system->code,
                                  moment->copied,
                                  vp_linux_task_pointer(system, moment->state->vcpu),
                                  has_task ? task->stack : 0,
                                  moment->state->flags & VP_VCPU_PC_LAGS};
    system->kernel->cpu->unwind(&walk, &moment->state->registers, trace);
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

static struct vp_task task_of(const struct vp_guest_task *own)
{
    if (own->identity.tid == 0)
        return (struct vp_task){0, 0, "[idle]", "[idle]", ""};
    return (struct vp_task){own->pid, (uint32_t)own->identity.tid, own->process, own->thread, own->cgroup};
}

void vp_linux_resolve_counted(struct vp_linux *system, const struct vp_counted *counted, struct vp_task *task,
                              vp_frames *frames)
{
    struct vp_history_names names = {system->kernel, system->code, system->user};
    const struct vp_guest_task *own = vp_history_resolve(&system->history, &names, counted, frames);
    if (own)
        *task = task_of(own);
}

enum vp_stack_end vp_linux_resolve(struct vp_linux *system, const struct vp_moment *moment,
                                   struct vp_task *task, vp_frames *frames)
{
    const struct vp_vcpu_state *state = moment->state;
    const struct vp_guest_task *own = &system->task;
    vp_code_next_sample(system->code);
    if (!moment->late)
        vp_user_tend(system->user, state->time);
    bool has_task = !(state->flags & VP_VCPU_HALTED) && find_task(system, moment);
    if (has_task)
        *task = task_of(own);
    vp_history_add(&system->history, state, has_task && moment->task ? own : NULL);

    if ((state->flags & VP_VCPU_USER) && has_task)
        return walk_user(system, moment, &state->registers, state->flags & VP_VCPU_PC_LAGS, frames);
    if (state->flags & VP_VCPU_USER) {
        bool bare = !moment->task && (state->flags & (VP_VCPU_OLD_ROOT | VP_VCPU_PC_ONLY));
        uint8_t why = !vp_tasks_readable(system->kernel) ? VP_UNNAMED_GUEST_LAYOUT_UNKNOWN
                      : bare                             ? VP_UNNAMED_GUEST_ADDRESS_ONLY
                      : moment->late                     ? VP_UNNAMED_GUEST_READ_LATE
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
