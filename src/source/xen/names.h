/* names.h: the symbols of the Xen that we run on. */
#pragma once

#include "base/error.h"
#include "stream/sample.h"

/* The text of /proc/xen/xensyms, for the caller to free; or NULL. With a `path`, the same from that xen-syms
 * file, if it is this Xen's. */
char *vp_xen_read_names(const char *path, struct vp_build_id *build_id, struct vp_err *err);
