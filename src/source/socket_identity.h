/* socket_identity.h: which guest is behind a Unix socket. */
#pragma once

#include "relay/kind.h"

/* A kind's `identify`, for a guest whose socket is at that path. */
void vp_identify_by_socket(struct vp_guest_spec *spec, const char *path);
