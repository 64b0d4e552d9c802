/* qemu.h: a guest of QEMU, reached through a QMP socket.
 * QMP's `stop` is never sent: someone else's stop during ours would leave no trace, a `cont` after a
 * migration restarts the source, and it can kill an emulated guest that runs a hypervisor. Instead one vCPU
 * thread is held, or, where that cannot be, its registers are read on the fly and there is no stack. */
#pragma once

#include "relay/kind.h"

extern const struct vp_guest_kind vp_qemu_kind;
