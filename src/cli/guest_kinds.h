/* guest_kinds.h: every kind of guest that this build knows. */
#pragma once

#include "relay/kind.h"

/* NULL, with a suggestion, if there is none. */
const struct vp_guest_kind *vp_guest_kind_named(const char *name, struct vp_err *err);
/* Appends the running guests of every kind. */
void vp_discover_guests(vp_found_guests *found);
/* For guests that have yet to be found; NULL if there can be none that needs it. */
struct vp_router *vp_router_for_any_kind(struct vp_router_options options);
/* The process that runs the guest of this --guest; 0 on failure. */
uint32_t vp_guest_process(const char *spec, struct vp_err *err);
