/* bytes.h: random access to something file-like that may have holes or vanish: a file, a guest's page
 * cache, a block of memory. Reading copies, so a file that shrinks is a failed read and never a SIGBUS. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct vp_bytes {
    /* Fills all of `out` or fails. The range is within `size`. */
    bool (*read)(void *context, uint64_t offset, void *out, size_t count);
    void *context;
    uint64_t size;
};

/* These borrow the descriptor or the memory. */
struct vp_bytes vp_bytes_of_fd(int fd, uint64_t size);
struct vp_bytes vp_bytes_of_memory(const void *memory, size_t size);

bool vp_bytes_read(const struct vp_bytes *bytes, uint64_t offset, void *out, size_t count);
/* A copy followed by a NUL, for the caller to free. NULL if unreadable or over `limit` bytes. */
uint8_t *vp_bytes_copy(const struct vp_bytes *bytes, uint64_t offset, uint64_t count, size_t limit);
