#include "guest/linux/history.h"

#include <string.h>

static bool is_same(const struct vp_task_identity *a, const struct vp_task_identity *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

void vp_history_add(struct vp_history *history, const struct vp_vcpu_state *state,
                    const struct vp_guest_task *task)
{
    if (state->vcpu >= VP_MAX_VCPUS)
        return;
    struct vp_streak *streak = &history->streaks[state->vcpu];
    if (!task || !task->switches)
        *streak = (struct vp_streak){0};
    else if (is_same(&streak->task, &task->identity) && streak->switches == task->switches)
        streak->until = state->time;
    else
        *streak = (struct vp_streak){task->identity, task->switches, state->time, state->time};
    if (!task || !task->identity.mm || !task->randomised)
        return;
    size_t place = 0;
    while (place < VP_HISTORY_PROCESSES - 1 && history->processes[place].mm != task->identity.mm)
        place++;
    memmove(history->processes + 1, history->processes, place * sizeof history->processes[0]);
    history->processes[0] = task->identity;
}

static bool read_again(struct vp_history *history, const struct vp_kernel *kernel,
                       const struct vp_task_identity *task)
{
    return task->address && vp_task_read(kernel, task->address, NULL, &history->scratch) &&
           is_same(&history->scratch.identity, task);
}

static void name_in_task(const struct vp_history *history, const struct vp_history_names *names,
                         const struct vp_counted *counted, vp_frames *frames)
{
    const struct vp_kernel *kernel = names->kernel;
    struct vp_space space = {kernel->space.ram, vp_task_root(kernel, &history->scratch),
                             kernel->space.paging};
    struct vp_registers registers = {.abi = vp_paging_format(space.paging)->abi};
    vp_register_set(&registers, vp_arch_of(registers.abi)->pc, counted->addresses[0]);
    vp_user_walk(names->user,
                 &(struct vp_user_sample){.task = &history->scratch,
                                          .space = &space,
                                          .registers = &registers,
                                          .time = counted->time,
                                          .returns = counted->addresses + 1,
                                          .return_count = counted->depth - 1u},
                 frames);
}

/* A randomised 64-bit address is all but certain to mean the same in any two processes that both have code
 * there: one is a fork of the other. That gives the function, though not the task. */
static void name_in_any_process(struct vp_history *history, const struct vp_history_names *names,
                                const struct vp_counted *counted, vp_frames *frames)
{
    uint64_t address = counted->addresses[0];
    for (size_t i = 0; i < VP_HISTORY_PROCESSES && address > UINT32_MAX; i++) {
        if (!read_again(history, names->kernel, &history->processes[i]))
            continue;
        name_in_task(history, names, counted, frames);
        if (frames->at[0].image && frames->at[0].image->kind == VP_IMAGE_FILE)
            return;
        frames->count = 0;
    }
    vp_vec_push(frames, (struct vp_frame){.address = address,
                                          .mode = VP_MODE_USER,
                                          .unnamed = vp_tasks_readable(names->kernel)
                                                         ? VP_UNNAMED_TASK_UNKNOWN
                                                         : VP_UNNAMED_GUEST_LAYOUT_UNKNOWN});
}

static void name_in_kernel(const struct vp_history_names *names, const struct vp_counted *counted,
                           vp_frames *frames)
{
    vp_code_next_sample(names->code);
    vp_vec_push(frames, vp_code_frame(names->code, counted->addresses[0]));
    for (size_t i = 1; i < counted->depth; i++) {
        struct vp_frame caller = vp_code_frame(names->code, counted->addresses[i] - 1);
        if (!caller.symbol)
            break;
        caller.flags |= VP_FRAME_GUESSED;
        vp_vec_push(frames, caller);
    }
}

const struct vp_guest_task *vp_history_resolve(struct vp_history *history,
                                               const struct vp_history_names *names,
                                               const struct vp_counted *counted, vp_frames *frames)
{
    const struct vp_streak *streak = &history->streaks[counted->vcpu % VP_MAX_VCPUS];
    bool has_task = streak->since <= counted->since && counted->time <= streak->until &&
                    read_again(history, names->kernel, &streak->task);
    if (counted->mode == VP_MODE_KERNEL)
        name_in_kernel(names, counted, frames);
    else if (counted->mode == VP_MODE_USER && has_task)
        name_in_task(history, names, counted, frames);
    else if (counted->mode == VP_MODE_USER)
        name_in_any_process(history, names, counted, frames);
    return has_task ? &history->scratch : NULL;
}
