/* remedy.h: advice that depends on who we are. Root is never told to become root, or to use sudo. */
#pragma once

#include <unistd.h>

#define VP_REMEDY(for_user, for_root) (geteuid() == 0 ? (for_root) : (for_user))
/* For advice that is only to become root. */
#define VP_NEEDS_ROOT(for_user)                                                                              \
    VP_REMEDY(for_user,                                                                                      \
              "a container, a service's unit or a security module may limit even root; see virtprof doctor")
#define VP_RUN_AS_ROOT VP_NEEDS_ROOT("run as root")
/* Both are string literals. */
#define VP_WITH_SUDO(before, command) VP_REMEDY(before "sudo " command, before command)
