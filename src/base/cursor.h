/* cursor.h: the way to parse bytes we do not control (ELF, guest memory, profile files).
 * - offset <= length, always. The bytes are borrowed and must not change: copy guest memory first.
 * - Failure sticks: later reads yield 0. Test `bad` before a value sizes, indexes or loops over anything.
 * - Never allocates. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "integers are loaded with memcpy");

struct vp_cursor {
    const uint8_t *base;
    size_t length, offset;
    bool bad;
};

/* An unsigned little-endian integer of `width` <= 8 bytes that are known to be there. */
static inline uint64_t vp_load(const void *bytes, size_t width)
{
    uint64_t value = 0;
    memcpy(&value, bytes, width);
    return value;
}

static inline struct vp_cursor vp_cursor_on(const void *bytes, size_t length)
{
    return (struct vp_cursor){.base = bytes ? bytes : "", .length = length};
}

static inline size_t vp_cursor_left(const struct vp_cursor *c)
{
    return c->bad ? 0 : c->length - c->offset;
}

/* The next `count` bytes, or NULL. */
static inline const uint8_t *vp_cursor_take(struct vp_cursor *c, uint64_t count)
{
    c->bad |= count > c->length - c->offset;
    if (c->bad)
        return NULL;
    c->offset += (size_t)count;
    return c->base + c->offset - count;
}

static inline void vp_cursor_seek(struct vp_cursor *c, uint64_t offset)
{
    c->bad |= offset > c->length;
    if (!c->bad)
        c->offset = (size_t)offset;
}

/* A cursor over the next `count` bytes alone. */
static inline struct vp_cursor vp_cursor_slice(struct vp_cursor *c, uint64_t count)
{
    const uint8_t *bytes = vp_cursor_take(c, count);
    return (struct vp_cursor){
        .base = bytes ? bytes : c->base, .length = bytes ? (size_t)count : 0, .bad = !bytes};
}

static inline uint64_t vp_cursor_le(struct vp_cursor *c, size_t width)
{
    c->bad |= width > 8;
    const uint8_t *bytes = vp_cursor_take(c, width);
    return bytes ? vp_load(bytes, width) : 0;
}

/* The integer at that offset from the start; 0 if it is not all there. */
static inline uint64_t vp_cursor_at(struct vp_cursor c, uint64_t offset, size_t width)
{
    vp_cursor_seek(&c, offset);
    return vp_cursor_le(&c, width);
}

static inline int64_t vp_sign_extend(uint64_t value, unsigned bits)
{
    return bits == 0 || bits >= 64 ? (int64_t)value : (int64_t)(value << (64 - bits)) >> (64 - bits);
}

static inline int64_t vp_cursor_signed(struct vp_cursor *c, size_t width)
{
    return vp_sign_extend(vp_cursor_le(c, width), (unsigned)width * 8);
}

static inline uint8_t vp_cursor_u8(struct vp_cursor *c)
{
    return (uint8_t)vp_cursor_le(c, 1);
}

static inline uint16_t vp_cursor_u16(struct vp_cursor *c)
{
    return (uint16_t)vp_cursor_le(c, 2);
}

static inline uint32_t vp_cursor_u32(struct vp_cursor *c)
{
    return (uint32_t)vp_cursor_le(c, 4);
}

static inline uint64_t vp_cursor_u64(struct vp_cursor *c)
{
    return vp_cursor_le(c, 8);
}

static inline uint64_t vp_cursor_leb(struct vp_cursor *c, unsigned *bits)
{
    uint64_t value = 0;
    for (*bits = 0; !c->bad && *bits < 64 && c->offset < c->length;) {
        uint8_t byte = c->base[c->offset++];
        value |= (uint64_t)(byte & 0x7f) << *bits;
        *bits += 7;
        if (!(byte & 0x80))
            return value;
    }
    c->bad = true;
    return 0;
}

static inline uint64_t vp_cursor_uleb(struct vp_cursor *c)
{
    unsigned bits;
    return vp_cursor_leb(c, &bits);
}

static inline int64_t vp_cursor_sleb(struct vp_cursor *c)
{
    unsigned bits;
    uint64_t value = vp_cursor_leb(c, &bits);
    return vp_sign_extend(value, bits);
}

/* A NUL-terminated string, or "". */
static inline const char *vp_cursor_string(struct vp_cursor *c)
{
    const uint8_t *end = vp_cursor_left(c) ? memchr(c->base + c->offset, 0, vp_cursor_left(c)) : NULL;
    c->bad |= !end;
    const uint8_t *text = end ? vp_cursor_take(c, (size_t)(end - c->base) - c->offset + 1) : NULL;
    return text ? (const char *)text : "";
}
