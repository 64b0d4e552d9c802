/* dispatch.h: leaves out an interpreter's own frames, in whose place its script's stand. */
#pragma once

#include "query/profile.h"

#define VP_NATIVE_HELP "show an interpreter's own frames beside its script's"

/* The frames stay in the profile's list. */
void vp_profile_hide_dispatch(struct vp_profile *profile);
