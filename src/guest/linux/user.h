/* user.h: a guest's process as an address space for the process layer. No mapping is remembered from one
 * sample to the next, since nothing tells us when one changes. */
#pragma once

#include "guest/linux/task.h"
#include "guest/options.h"
#include "guest/postponed.h"
#include "process/address_space.h"
#include "stream/code_copies.h"

struct vp_user;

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

/* Borrows the options. Late names of generated code, and notes about it, go to their `names`: the last of
 * them when it is freed. */
struct vp_user *vp_user_new(const struct vp_kernel *kernel, const struct vp_guest_options *options);
void vp_user_free(struct vp_user *user);

/* Call it before each sample, whatever its mode. */
void vp_user_tend(struct vp_user *user, uint64_t time);
/* Appends at least one frame, valid until the next call. */
enum vp_stack_end vp_user_walk(struct vp_user *user, const struct vp_user_sample *sample, vp_frames *frames);
