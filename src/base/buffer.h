/* buffer.h: builds bytes that a cursor can read back. All zero is empty. */
#pragma once

#include <stdint.h>
#include <string.h>

#include "base/memory.h"

struct vp_buffer {
    uint8_t *at;
    size_t count, capacity;
};

/* Room for `count` more bytes, not yet counted. */
static inline uint8_t *vp_buffer_room(struct vp_buffer *buffer, size_t count)
{
    vp_vec_reserve(buffer, buffer->count + count);
    return buffer->at + buffer->count;
}

static inline void vp_buffer_put(struct vp_buffer *buffer, const void *bytes, size_t count)
{
    if (count > 0)
        memcpy(vp_buffer_room(buffer, count), bytes, count);
    buffer->count += count;
}

static inline void vp_buffer_le(struct vp_buffer *buffer, uint64_t value, size_t width)
{
    vp_buffer_put(buffer, &value, width);
}

/* With its NUL. */
static inline void vp_buffer_string(struct vp_buffer *buffer, const char *text)
{
    vp_buffer_put(buffer, text, strlen(text) + 1);
}

static inline void vp_buffer_uleb(struct vp_buffer *buffer, uint64_t value)
{
    uint8_t *out = vp_buffer_room(buffer, 10);
    for (; value >= 0x80; value >>= 7)
        *out++ = (uint8_t)(value | 0x80);
    *out++ = (uint8_t)value;
    buffer->count = (size_t)(out - buffer->at);
}

static inline void vp_buffer_sleb(struct vp_buffer *buffer, int64_t value)
{
    uint8_t *out = vp_buffer_room(buffer, 10);
    for (; value < -64 || value > 63; value >>= 7)
        *out++ = (uint8_t)(value | 0x80);
    *out++ = (uint8_t)(value & 0x7f);
    buffer->count = (size_t)(out - buffer->at);
}

/* Removes the first `count` bytes. */
static inline void vp_buffer_consume(struct vp_buffer *buffer, size_t count)
{
    buffer->count -= count;
    if (count > 0 && buffer->count > 0)
        memmove(buffer->at, buffer->at + count, buffer->count);
}

/* The bytes as a C string, valid until the buffer changes. */
static inline char *vp_buffer_text(struct vp_buffer *buffer)
{
    *vp_buffer_room(buffer, 1) = 0;
    return (char *)buffer->at;
}

static inline void vp_buffer_free(struct vp_buffer *buffer)
{
    vp_vec_free(buffer);
}
