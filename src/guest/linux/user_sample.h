/* user_sample.h: what is known of a guest's process at one sample. */
#pragma once

#include "guest/linux/task.h"
#include "guest/postponed.h"
#include "process/address_space.h"
#include "stream/code_copies.h"

struct vp_user_sample {
    const struct vp_guest_task *task;
    const struct vp_space *space; /* the vCPU's */
    const struct vp_registers *registers;
    const struct vp_stack_window *stack; /* NULL: only the leaf is wanted */
    uint64_t time;
    bool pc_lags;
    const uint64_t *returns; /* without a stack: callers that someone found by frame pointers */
    size_t return_count;
    struct vp_code_copies *copies;   /* is offered the leaf's code, unless it is NULL */
    struct vp_postponed **postponed; /* as in vp_moment */
};

static inline struct vp_address_space vp_user_space(const struct vp_address_space_ops *ops,
                                                    const struct vp_user_sample *sample)
{
    return (struct vp_address_space){ops, sample->time, .tid = (uint32_t)sample->task->identity.tid,
                                     .mode = VP_MODE_USER, .pc_lags = sample->pc_lags};
}
