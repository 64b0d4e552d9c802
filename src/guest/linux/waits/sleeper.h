/* sleeper.h: the stack of a task that is on no CPU, read with no pause. Its stacks are copied by the same
 * capture programs as a running task's, and the copy counts only if the task has not run meanwhile. */
#pragma once

#include "guest/linux/task_walk.h"
#include "guest/linux/waits/look.h"

/* All zero after the first four members, which are borrowed, is new. */
struct vp_sleepers {
    struct vp_guest_common *guest;
    const struct vp_kernel *kernel;
    struct vp_code *code;
    struct vp_user *user;
    struct vp_guest_task task;
    struct vp_kernel_trace trace;
    vp_frames frames, marked;
    struct vp_capture_program program;
    struct vp_stack_window windows[VP_MAX_RANGES];
    struct vp_snapshot snapshot;
};

/* A task as it was read. All zero is none. */
struct vp_sleeper {
    struct vp_sample *sample;       /* without its time and weight */
    struct vp_postponed *postponed; /* if a file that its stack needs is on its way */
    bool kernel_only;
};

/* None if the task has ended. For one that is on a CPU, or moves, the sample has no stack but the reason.
 * `threads` is as in vp_waiter. */
struct vp_sleeper vp_sleeper_read(struct vp_sleepers *sleepers, uint64_t task, const struct vp_look *look,
                                  const struct vp_map *threads);
/* The same for the task of a snapshot whose stacks were copied. */
struct vp_sleeper vp_sleeper_of_vcpu(struct vp_sleepers *sleepers, const struct vp_moment *moment,
                                     uint64_t task_pointer);
/* Passes it on to the options' `names`. One that is postponed is none afterwards. */
void vp_sleeper_emit(struct vp_sleepers *sleepers, struct vp_sleeper *sleeper, uint64_t time,
                     uint64_t weight);
void vp_sleeper_free(struct vp_sleeper *sleeper);

/* Is a file on its way? */
bool vp_sleepers_await_files(const struct vp_sleepers *sleepers);
void vp_sleepers_count_loss(const struct vp_sleepers *sleepers, enum vp_loss cause);
void vp_sleepers_free(struct vp_sleepers *sleepers);
