/* finder.h: adds a new guest the moment that it shows, so that none of its time is missed or billed to the
 * host. The recorder's search each second finds the rest, such as paused guests. */
#pragma once

#include "session/guests.h"

/* A source that has no machine. It borrows the guests, and appends to their sources. */
struct vp_source *vp_guest_finder_open(struct vp_session_guests *guests, struct vp_err *err);
