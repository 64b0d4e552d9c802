/* hold.h: pauses a domain for a moment, and never for good.
 * Xen counts pauses, so ours do not disturb anyone else's. Xen itself writes the outcome of each pause and
 * unpause to memory that a guard shares, so the guard knows exactly whether we died owing one. */
#pragma once

#include "relay/watchdog.h"
#include "source/xen/hypercall.h"

struct vp_xen_holder {
    int guard; /* readable, or -1, once it is no longer safe to hold */
    struct vp_watchdog watchdog;
};

bool vp_xen_holder_start(struct vp_xen_holder *holder, const struct vp_xen *xen, struct vp_err *err);
bool vp_xen_hold(const struct vp_xen_holder *holder, const struct vp_xen *xen, uint16_t domain);
/* Returns the time at which the domain ran again; the caller may have lost its CPU since. */
uint64_t vp_xen_let_go(const struct vp_xen_holder *holder, const struct vp_xen *xen);
