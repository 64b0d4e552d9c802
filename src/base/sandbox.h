/* sandbox.h: where a guest's bytes are parsed. */
#pragma once

#include <stddef.h>

#include "base/error.h"

/* Closes every descriptor but those listed; the standard three then lead to /dev/null. */
void vp_close_all_but(const int *kept, size_t count);

/* For good: no user id or capability of note, 2 GiB of memory, and no system call but those that compute
 * and use the descriptors already open. On failure the process has given up as much as it could. */
bool vp_sandbox_enter(struct vp_err *err) VP_MUST_USE;
/* The same, but for one kind of ioctl, unless that is 0. */
bool vp_sandbox_enter_allowing(unsigned long ioctl, struct vp_err *err) VP_MUST_USE;
