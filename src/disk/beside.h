/* beside.h: finds the helper programs and plug-ins that are built with us. */
#pragma once

#include "base/error.h"

/* Its path beside this executable, or in ../lib/virtprof from there; for the caller to free. Or NULL. */
char *vp_find_beside(const char *name, struct vp_err *err);
