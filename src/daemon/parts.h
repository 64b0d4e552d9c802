/* parts.h: a profile cut into pprof profiles that the servers accept. Its samples are put in an order that
 * depends on the file alone, so a position in it says what has been sent, also to a later process. */
#pragma once

#include "daemon/destination.h"
#include "query/select.h"

/* Pyroscope's limit on bursts is 2 MB, uncompressed. */
enum { VP_MAX_PART_BYTES = 1900000 };

/* Drops the idle samples, leaves of each task only what becomes a label, and orders the samples. */
void vp_parts_prepare(struct vp_profile *profile);
/* Makes the part that begins at that sample, and gives the position after it. The part's buffer is the
 * caller's to free, and its strings are the profile's. */
size_t vp_parts_make(struct vp_profile *profile, struct vp_labels *labels, size_t first, size_t max_bytes,
                     struct vp_push_part *part);

/* The container that a cgroup's path tells of, or ""; for the caller to free. */
char *vp_container_of(const char *cgroup);
