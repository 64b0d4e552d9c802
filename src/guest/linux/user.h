/* user.h: a guest's process as an address space for the process layer. No mapping is remembered from one
 * sample to the next, since nothing tells us when one changes. */
#pragma once

#include "guest/linux/user_sample.h"
#include "guest/options.h"

struct vp_user;

/* Borrows the options. Late names of generated code, and notes about it, go to their `names`: the last of
 * them when it is freed. */
struct vp_user *vp_user_new(const struct vp_kernel *kernel, const struct vp_guest_options *options);
void vp_user_free(struct vp_user *user);

/* Call it before each sample, whatever its mode. */
void vp_user_tend(struct vp_user *user, uint64_t time);
/* Appends at least one frame, valid until the next call. */
enum vp_stack_end vp_user_walk(struct vp_user *user, const struct vp_user_sample *sample, vp_frames *frames);
