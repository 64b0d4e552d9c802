/* follow.h: reads a profile as it arrives from an untrusted peer (a guest's sandboxed reader, an agent),
 * in bounded memory, and hands on its content. What a callback is given lives only until it returns. */
#pragma once

#include "base/error.h"
#include "stream/sample.h"

/* Any member may be NULL. Machine and counter numbers are the peer's own. */
struct vp_follow_ops {
    void (*machine)(void *context, uint32_t number, const struct vp_machine *machine);
    void (*counter)(void *context, uint32_t number, const struct vp_counter *counter);
    void (*sample)(void *context, const struct vp_sample *sample);
    void (*lost)(void *context, const struct vp_lost *lost);
    void (*note)(void *context, const struct vp_note *note);
    void (*cost)(void *context, const struct vp_cost *cost);
    void (*clock)(void *context, uint64_t token, uint64_t own_time);
    void (*late_name)(void *context, const struct vp_late_name *name);
    bool keeps_serials; /* images have those of the stream, for a caller who appends to it */
};

struct vp_follower;

/* Without `allow_compressed`, a compressed chunk is an error and no decompressor is ever run. */
struct vp_follower *vp_follower_new(const struct vp_follow_ops *ops, void *context, bool allow_compressed);
void vp_follower_free(struct vp_follower *follower);

/* Takes the next bytes, cut anywhere. The first damage is an error, and so is every later call. */
bool vp_follower_feed(struct vp_follower *follower, const void *bytes, size_t count, struct vp_err *err)
    VP_MUST_USE;
/* Has the mark of a complete profile arrived? */
bool vp_follower_complete(const struct vp_follower *follower);
