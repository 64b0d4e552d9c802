/* merge.h: joins profiles into one, a profile at a time. Machines of one name become one, as do events.
 * Set `writer` and `command` in a zeroed struct. */
#pragma once

#include "query/rewrite.h"

struct vp_merge {
    struct vp_writer *writer;
    const char *command;
    struct vp_intern machines, counters;
    struct vp_intern shared_images, notes; /* of one host's profiles */
    VP_VEC(uint32_t) frequencies;          /* by machine */
    uint64_t realtime, end, images;
    bool incomplete;
};

/* `realtime` is the earliest start of them all. With 0, they are all taken to begin together. */
void vp_merge_begin(struct vp_merge *merge, uint64_t realtime);
/* A machine called "host" takes `host_name`. Unless that was `chosen` by the user, a name that is taken is
 * made unique. Without a `host_name` the profiles are of one host, and events of different periods stay
 * apart. */
bool vp_merge_add(struct vp_merge *merge, const struct vp_profile *profile, const char *host_name,
                  bool chosen, struct vp_err *err) VP_MUST_USE;
bool vp_merge_finish(struct vp_merge *merge, struct vp_err *err) VP_MUST_USE;
void vp_merge_free(struct vp_merge *merge);
