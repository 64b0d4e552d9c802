/* labels.h: the words by which samples are shown, grouped and filtered.
 * A label is safe for a terminal and for JSON, and lives as long as the vp_labels. Equal labels have equal
 * pointers. Set `profile` and `search` in a zeroed struct. */
#pragma once

#include "base/map.h"
#include "object/search.h"
#include "query/profile.h"

enum vp_key {
    /* Of a sample. */
    VP_KEY_MACHINE,
    VP_KEY_CGROUP,
    VP_KEY_PROCESS,
    VP_KEY_PID,
    VP_KEY_THREAD,
    VP_KEY_TID,
    VP_KEY_CPU,
    VP_KEY_EVENT,
    VP_KEY_DATA,
    VP_KEY_WAIT,
    /* Of a frame. */
    VP_KEY_MODE,
    VP_KEY_IMAGE,
    VP_KEY_SYMBOL,
    VP_KEY_LINE,
    VP_KEY_ADDRESS,
    VP_KEY_COUNT
};

extern const char *const vp_key_names[VP_KEY_COUNT];

/* The label of an id that is not known. */
#define VP_NO_NUMBER "-"

static inline bool vp_key_is_of_frame(enum vp_key key)
{
    return key >= VP_KEY_MODE;
}

static inline bool vp_key_is_number(enum vp_key key)
{
    return key == VP_KEY_PID || key == VP_KEY_TID || key == VP_KEY_CPU;
}

struct vp_labels {
    const struct vp_profile *profile;
    const struct vp_search *search; /* for source lines; NULL: none are found */
    struct vp_intern texts;
    struct vp_map symbols; /* from the profile's symbols to their labels */
    const char **lines;    /* by frame, once one is asked for */
};

const char *vp_context_label(struct vp_labels *labels, uint32_t context, enum vp_key key);
/* Unnamed frames share a symbol label by function or, where its start is not known, by image. */
const char *vp_frame_label(struct vp_labels *labels, uint32_t frame, enum vp_key key);
/* As the label of its address, but for the start of its function if that is known. */
const char *vp_start_label(struct vp_labels *labels, const struct vp_frame *frame);
const char *vp_label(struct vp_labels *labels, const char *format, ...) VP_PRINTF(2);
void vp_labels_free(struct vp_labels *labels);
