/* counted.h: a sample that the hypervisor took on a hardware counter. It has no registers, no task and no
 * exact time, so it is named with the help of the snapshots before and after it. Plain data. */
#pragma once

#include <string.h>

#include "base/cursor.h"

enum { VP_MAX_COUNTED_DEPTH = 65 };

/* Only the first vp_counted_size() bytes matter. */
struct vp_counted {
    uint64_t since, time; /* it was taken between these */
    uint64_t weight;
    uint32_t vcpu;
    uint8_t event, mode, depth;
    bool traced;                              /* callers were asked for */
    uint64_t addresses[VP_MAX_COUNTED_DEPTH]; /* the sampled one, then return addresses by frame pointers */
};

static inline size_t vp_counted_size(const struct vp_counted *counted)
{
    return offsetof(struct vp_counted, addresses) + counted->depth * sizeof counted->addresses[0];
}

/* Takes the next of several that were cut to size. */
static inline bool vp_counted_next(struct vp_cursor *c, struct vp_counted *out)
{
    const uint8_t *head = vp_cursor_take(c, offsetof(struct vp_counted, addresses));
    if (!head)
        return false;
    memcpy(out, head, offsetof(struct vp_counted, addresses));
    for (size_t i = 0; i < out->depth && i < VP_MAX_COUNTED_DEPTH; i++)
        out->addresses[i] = vp_cursor_u64(c);
    return !c->bad && out->depth >= 1 && out->depth <= VP_MAX_COUNTED_DEPTH;
}
