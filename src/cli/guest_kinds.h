/* guest_kinds.h: every kind of guest that this build knows. */
#pragma once

#include "relay/kind.h"

/* NULL, with a suggestion, if there is none. */
const struct vp_guest_kind *vp_guest_kind_named(const char *name, struct vp_err *err);
/* Appends the running guests of every kind. */
void vp_discover_guests(vp_found_guests *found);
