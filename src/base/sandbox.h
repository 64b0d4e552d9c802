/* sandbox.h: where untrusted bytes are parsed. Give vp_sandbox_enter to vp_child_start. */
#pragma once

#include "base/error.h"

/* Confines this process for good: no user id or capability of note, 2 GiB of memory, and no system call but
 * those that compute and use the descriptors already open. One ioctl is allowed too, unless it is 0.
 * On failure the process has given up as much as it could. */
bool vp_sandbox_enter(unsigned long allowed_ioctl, struct vp_err *err) VP_MUST_USE;
/* The same, but it may write anywhere in its files, and change their sizes. */
bool vp_sandbox_enter_as_copier(struct vp_err *err) VP_MUST_USE;
/* The same, but it may have threads, and take connections on a socket that it has. */
bool vp_sandbox_enter_as_server(struct vp_err *err) VP_MUST_USE;
