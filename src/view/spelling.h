/* spelling.h: names as folded stacks have them. */
#pragma once

#include "base/buffer.h"
#include "query/labels.h"

/* These append. */
void vp_spell_name(struct vp_buffer *text, const char *before, const char *name, const char *after);
void vp_spell_frame(struct vp_buffer *text, struct vp_labels *labels, uint32_t frame);
