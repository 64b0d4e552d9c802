/* user.h: names and stacks of a guest's programs. No mapping is remembered from one sample to the next;
 * a file is, for as long as its inode says that it is unchanged. */
#pragma once

#include "guest/linux/task.h"
#include "process/walk.h"
#include "stream/code_copies.h"

struct vp_user;

struct vp_user_sample {
    const struct vp_guest_task *task;
    const struct vp_space *space; /* the vCPU's */
    const struct vp_registers *registers;
    const struct vp_stack_window *stack; /* NULL: only the leaf is wanted */
    uint64_t time;
    bool pc_lags;
    struct vp_trace *scratch;
    const uint64_t *returns; /* without a stack: callers that someone found by frame pointers */
    size_t return_count;
    struct vp_code_copies *copies; /* is offered the leaf's code, unless it is NULL */
};

struct vp_user *vp_user_new(const struct vp_kernel *kernel, const struct vp_file_finder *finder);
void vp_user_free(struct vp_user *user);

/* Appends at least one frame, valid until the next call. */
enum vp_stack_end vp_user_walk(struct vp_user *user, const struct vp_user_sample *sample, vp_frames *frames);
