/* data.h: reads a process's memory as the process would find it. */
#pragma once

#include "guest/linux/kernel.h"

/* A page that it has not touched is in none of its tables, and is taken from its file's cache. One that has
 * been swapped out cannot be read. */
bool vp_read_process_data(const struct vp_kernel *kernel, uint64_t mm, const struct vp_space *space,
                          uint64_t address, void *out, size_t count);
