/* guest_identity.h: tells when two --guest options, or one and --all-guests, mean the same guest. */
#pragma once

#include "cli/record_plan.h"

/* Sets the spec's identity, as far as that can be told now. It never waits for a guest. A socket is connected
 * to only once: the connection stays in the spec, for the guest's source, until vp_guest_hang_up. */
void vp_guest_identify(struct vp_planned_guest *guest);
void vp_guest_hang_up(struct vp_planned_guest *guest);
struct vp_guest_identity vp_identity_of_found(const struct vp_found_guest *found);
bool vp_identity_equal(const struct vp_guest_identity *a, const struct vp_guest_identity *b);

/* False for an agent and a view from outside that each have a name=: the user wants to compare them. */
bool vp_guests_are_one(const struct vp_planned_guest *a, const struct vp_planned_guest *b);
/* Identifies the plan's guests, and leaves one entry for each, with the best way and all the options. */
void vp_record_plan_merge_guests(struct vp_record_plan *plan);
