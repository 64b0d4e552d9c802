/* xen_channel.h: the way from dom0 to the agent of an active domain. */
#pragma once

#include "base/error.h"

/* The terminal that leads to the domain's channel of this name, or else to its console, in raw mode; or -1.
 * Sets `name` to the domain's. */
int vp_xen_open_channel(const char *target, const char *channel, char name[static 64], struct vp_err *err);
