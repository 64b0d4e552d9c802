/* systems.h: every kind of guest system that this build knows. */
#pragma once

#include "guest/guest.h"

/* It ends with NULL. */
extern const struct vp_guest_system *const vp_guest_systems[];

static inline struct vp_guest *vp_guest_new(const struct vp_guest_options *options, struct vp_err *err)
{
    return vp_guest_open(vp_guest_systems, options, err);
}

/* Is this the name of a hypervisor's image in a profile of ours, or else in one of OProfile's? */
bool vp_is_hypervisor_image(const char *name, bool of_oprofile);
