#include "base/bytes.h"

#include <string.h>

#include "base/file.h"

static bool read_fd(void *context, uint64_t offset, void *out, size_t count)
{
    return vp_read_at((int)(intptr_t)context, offset, out, count);
}

static bool read_memory(void *context, uint64_t offset, void *out, size_t count)
{
    memcpy(out, (const uint8_t *)context + offset, count);
    return true;
}

struct vp_bytes vp_bytes_of_fd(int fd, uint64_t size)
{
    return (struct vp_bytes){read_fd, (void *)(intptr_t)fd, size};
}

struct vp_bytes vp_bytes_of_memory(const void *memory, size_t size)
{
    return (struct vp_bytes){read_memory, (void *)memory, size};
}

static bool holds(const struct vp_bytes *bytes, uint64_t offset, uint64_t count)
{
    return offset <= bytes->size && count <= bytes->size - offset;
}

bool vp_bytes_read(const struct vp_bytes *bytes, uint64_t offset, void *out, size_t count)
{
    return holds(bytes, offset, count) && (count == 0 || bytes->read(bytes->context, offset, out, count));
}

uint8_t *vp_bytes_copy(const struct vp_bytes *bytes, uint64_t offset, uint64_t count, size_t limit)
{
    if (count > limit || !holds(bytes, offset, count))
        return NULL;
    uint8_t *copy = vp_realloc(NULL, (size_t)count + 1, 1);
    copy[count] = 0;
    if (vp_bytes_read(bytes, offset, copy, (size_t)count))
        return copy;
    free(copy);
    return NULL;
}
