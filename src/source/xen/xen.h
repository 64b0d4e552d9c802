/* xen.h: passive domains, sampled from dom0 with no counter, no patch and nothing installed in them. */
#pragma once

#include "relay/kind.h"

extern const struct vp_guest_kind vp_xen_kind;
