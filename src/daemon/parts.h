/* parts.h: a profile cut into parts that the servers accept. Its samples are put in an order that
 * depends on the file alone, so a position in it says what has been sent, also to a later process. */
#pragma once

#include "daemon/destination.h"
#include "query/select.h"

/* Pyroscope's limit on bursts is 2 MB, uncompressed. */
enum { VP_MAX_PART_BYTES = 1900000 };

struct vp_part_orders {
    enum vp_server_kind kind;
    const vp_push_labels *labels;
    size_t max_bytes;
};

/* Drops the idle samples, and orders the others. For a server of pprof, it also leaves of each task only what
 * becomes a label. */
void vp_parts_prepare(struct vp_profile *profile, enum vp_server_kind kind);
/* Makes the part that begins at that sample, and gives the position after it. The part's buffer is the
 * caller's to free, and its strings are the profile's. */
size_t vp_parts_make(struct vp_profile *profile, struct vp_labels *labels, size_t first,
                     const struct vp_part_orders *orders, struct vp_push_part *part);
