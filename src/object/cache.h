/* cache.h: the files that were copied from guests' disks, by build id. They serve all guests and all later
 * recordings and views of this user. The folder is a .build-id tree that only the user can enter. */
#pragma once

#include "stream/sample.h"

/* A descriptor of the file, or -1. Opening it keeps it from being evicted soon. */
int vp_cache_open(const struct vp_build_id *build_id, bool debug_file);
/* A new file with no name, to write a copy of at most *room bytes into. It is in memory if the cache cannot
 * be written, or its file system is nearly full. */
int vp_cache_new_file(uint64_t *room);
/* Gives such a file its place, and evicts those that were used longest ago. */
void vp_cache_keep(int fd, const struct vp_build_id *build_id, bool debug_file);
/* VIRTPROF_CACHE_SIZE, in bytes. */
bool vp_cache_limit(uint64_t *out, struct vp_err *err) VP_MUST_USE;
