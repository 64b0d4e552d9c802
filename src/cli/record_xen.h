/* record_xen.h: what record's options mean in a Xen dom0. */
#pragma once

#include "cli/record_plan.h"

/* Moves the events that are Xenoprof's from the host's list to Xen's, once all options are parsed. */
bool vp_record_plan_xen(struct vp_record_plan *plan, struct vp_err *err) VP_MUST_USE;
/* Appends the source of Xen's own samples, if there is a use for it. */
bool vp_record_open_xen(struct vp_record_plan *plan, struct vp_err *err) VP_MUST_USE;
