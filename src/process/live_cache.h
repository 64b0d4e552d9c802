/* live_cache.h: spares reads of processes' memory. Bytes that were read after a sample was taken serve it as
 * well as any read now would, so the samples of one round share their reads. All zero is empty. */
#pragma once

#include "process/address_space.h"
#include "runtime/sample.h"

struct vp_live_cache {
    struct vp_live_line *lines;
};

/* `owner` tells processes apart, and is never 0. The sample's `read_time` and `now` are widened to cover the
 * time at which the bytes were read. */
bool vp_live_cache_read(struct vp_live_cache *cache, struct vp_address_space *space,
                        struct vp_runtime_sample *sample, uint64_t owner, uint64_t address, void *out,
                        size_t count);
void vp_live_cache_free(struct vp_live_cache *cache);
