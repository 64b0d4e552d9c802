/* effects_rule.h: turns the effects of a function's code into its unwind rule. Each is false if they do not
 * tell where the return address is. */
#pragma once

#include "unwind/arch.h"

/* The effects are those of the rest of the function, which has then gone back to `return_to`. */
bool vp_rule_by_return(const struct vp_arch *arch, const struct vp_effects *effects,
                       struct vp_value return_to, struct vp_made_rule *out);
/* They are those of the function so far. */
bool vp_rule_by_entry(const struct vp_arch *arch, const struct vp_effects *effects, struct vp_made_rule *out);
