/* gzip.h: compression for what is exported. */
#pragma once

#include "base/buffer.h"

/* Replaces the content with a gzip file of it. */
void vp_gzip(struct vp_buffer *bytes);
