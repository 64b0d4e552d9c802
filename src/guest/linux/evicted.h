/* evicted.h: the pages of a growing file, such as a perf map, that the guest has dropped from its memory.
 * They come from a copy of as much of the file as its disk has. */
#pragma once

#include "guest/linux/files.h"
#include "guest/wishes.h"

/* It must not move once it has been read from. */
struct vp_evicted {
    struct vp_wish wish;
    const struct vp_kernel *kernel;
    struct vp_wishes *wishes; /* may be NULL */
    bool is_awaited;          /* the first copy is on its way */
    bool is_news;             /* a copy has come since the last check */

    struct vp_file_identity file; /* when the copy was asked for */
    int fd;
    uint64_t size; /* of the copy */
    uint64_t retry_at, retry_period;
};

struct vp_evicted vp_evicted_new(const struct vp_kernel *kernel, struct vp_wishes *wishes);
/* Drops the copy if the file has been replaced or rewritten. True if a copy has just come. */
bool vp_evicted_check(struct vp_evicted *evicted, const struct vp_file_identity *file);
/* If it fails, a copy is asked for, now and then. */
bool vp_evicted_read(struct vp_evicted *evicted, const struct vp_file_identity *file, uint64_t offset,
                     void *out, size_t count);
void vp_evicted_free(struct vp_evicted *evicted);
