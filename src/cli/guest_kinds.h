/* guest_kinds.h: every kind of guest that --guest takes, and the syntax of that option. */
#pragma once

#include "relay/kind.h"

/* It ends with NULL. */
extern const struct vp_guest_kind *const vp_guest_kinds[];

/* Cuts up the text of a --guest, into which the spec then points. */
bool vp_guest_spec_parse(char *text, struct vp_guest_spec *spec, struct vp_err *err) VP_MUST_USE;
/* The process that runs the guest of this --guest; 0 on failure. */
uint32_t vp_guest_process(const char *text, struct vp_err *err);
