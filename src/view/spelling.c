#include "view/spelling.h"

void vp_spell_name(struct vp_buffer *text, const char *before, const char *name, const char *after)
{
    vp_buffer_put(text, before, strlen(before));
    for (; *name; name++)
        vp_buffer_le(text, *name == ';' ? ':' : (uint8_t)*name, 1);
    vp_buffer_put(text, after, strlen(after));
}

void vp_spell_frame(struct vp_buffer *text, struct vp_labels *labels, uint32_t index)
{
    const struct vp_frame *frame = &labels->profile->frames.at[index];
    if (frame->symbol) {
        vp_spell_name(text, "", vp_frame_label(labels, index, VP_KEY_SYMBOL), "");
    } else {
        bool in_file = vp_frame_is_in_file(frame);
        vp_spell_name(text, in_file ? "[" : "[unknown ", vp_start_label(labels, frame), "]");
    }
    const char *suffix = frame->mode == VP_MODE_HYPERVISOR     ? "_[h]"
                         : frame->mode == VP_MODE_KERNEL       ? "_[k]"
                         : frame->flags & VP_FRAME_JIT         ? "_[j]"
                         : frame->flags & VP_FRAME_INTERPRETED ? "_[s]"
                                                               : "";
    vp_buffer_put(text, suffix, strlen(suffix));
}
