/* guard.h: Xen undoes nothing when a process dies. A guard is a process that outlives ours, however that
 * ends, and then puts things back. It is nobody's child, and is not called virtprof. */
#pragma once

#include "source/xen/hypercall.h"

/* Returns a descriptor, or -1. When that closes, the guard calls `clean_up` with its own copy of `xen`,
 * whose page it shares with us. It keeps `kept` (or -1) open until it is done. The descriptor is readable
 * once the guard is gone. Later children do not get the page. */
int vp_xen_guard_start(const struct vp_xen *xen, void (*clean_up)(const struct vp_xen *xen), int kept,
                       struct vp_err *err);
