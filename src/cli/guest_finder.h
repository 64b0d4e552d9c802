/* guest_finder.h: with --all-guests, adds a new guest the moment that it shows, so that none of its time is
 * missed or billed to the host. The recorder's search each second finds the rest, such as paused ones. */
#pragma once

#include "cli/record_plan.h"

/* A source that only serves. It borrows the plan, to whose sources it appends. */
struct vp_source *vp_guest_finder_open(struct vp_record_plan *plan, struct vp_err *err);
