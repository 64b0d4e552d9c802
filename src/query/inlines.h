/* inlines.h: gives the functions that the compiler has inlined frames of their own. */
#pragma once

#include "object/search.h"
#include "query/profile.h"

/* For the files whose DWARF is found. Renumbers the stacks. */
void vp_profile_expand_inlines(struct vp_profile *profile, const struct vp_search *search);
