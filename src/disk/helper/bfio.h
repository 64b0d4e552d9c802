/* bfio.h: bytes as a handle of libbfio, through which libfsxfs reads. */
#pragma once

#include <libbfio.h>

#include "base/bytes.h"

libbfio_handle_t *vp_bfio_of(struct vp_bytes bytes);
