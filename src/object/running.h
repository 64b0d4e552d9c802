/* running.h: the kernel that this machine runs. */
#pragma once

#include "stream/sample.h"

/* Of the kernel itself (NULL) or of a loaded module. Its length is 0 if it is not known. */
struct vp_build_id vp_running_build_id(const char *module);
