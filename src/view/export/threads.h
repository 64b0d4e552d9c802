/* threads.h: the selected samples by thread, for viewers that give each thread a track. */
#pragma once

#include "query/select.h"

struct vp_track {
    const struct vp_context *context; /* of its last sample, as a thread may be renamed */
    double total;
    VP_VEC(const struct vp_profile_sample *) samples;
};

/* What such a viewer calls a frame. */
struct vp_track_frame {
    const char *name, *image;
    uint16_t mode, jit;
    uint32_t line; /* of a runtime's function, whose image is then the whole path of its source; or 0 */
};

struct vp_tracks {
    VP_VEC(struct vp_track) tracks; /* busiest first */
    struct vp_intern frames;        /* of struct vp_track_frame; number 0 is "[truncated]" */
    uint32_t *frame_numbers;        /* by the profile's frame; plus one, and 0 until it is asked for */
    const struct vp_selection *selection;
};

typedef VP_VEC(uint32_t) vp_track_stack;

struct vp_tracks vp_tracks_build(const struct vp_selection *selection);
/* Replaces *out with the numbers of the sample's frames, leaf first. */
void vp_tracks_stack(struct vp_tracks *tracks, const struct vp_profile_sample *sample, vp_track_stack *out);
/* The process's name, after its machine's unless that is the only host. */
const char *vp_track_process(const struct vp_tracks *tracks, const struct vp_track *track);
void vp_tracks_free(struct vp_tracks *tracks);
