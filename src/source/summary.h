/* summary.h: what the importers of stacks that are already named and counted share. Set `sink` and
 * `method` in a zeroed struct. */
#pragma once

#include "base/intern.h"
#include "stream/event.h"

struct vp_summary {
    const struct vp_sink *sink;
    const char *method;
    struct vp_intern machines, image_keys;
    VP_VEC(struct vp_image *) images;
};

/* The number of the host (NULL) or that guest, which is defined if it is new. False if there are too many. */
bool vp_summary_machine(struct vp_summary *summary, const char *guest, uint32_t *number);
/* A path in brackets is the kernel's or generated code, as `mode` says. `build_id` may be NULL. */
const struct vp_image *vp_summary_image(struct vp_summary *summary, const char *path, unsigned mode,
                                        const struct vp_build_id *build_id);
void vp_summary_counter(const struct vp_summary *summary, uint32_t number, const char *name,
                        uint64_t frequency);
/* Takes the sample's mode from its leaf and its thread. `count` is from 1 to VP_MAX_SAMPLE_COUNT. */
void vp_summary_sample(const struct vp_summary *summary, struct vp_sample *sample, uint64_t count);
void vp_summary_free(struct vp_summary *summary);
