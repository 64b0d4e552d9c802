/* protobuf.h: the wire format of Protocol Buffers, a field at a time. */
#pragma once

#include "base/buffer.h"
#include "base/cursor.h"

enum { VP_WIRE_NUMBER = 0, VP_WIRE_FIXED64 = 1, VP_WIRE_BYTES = 2, VP_WIRE_FIXED32 = 5 };

struct vp_proto_field {
    uint64_t number, value;
    unsigned wire;
    struct vp_cursor bytes;
};

/* False at the end, and where the cursor goes bad. */
static inline bool vp_proto_next(struct vp_cursor *c, struct vp_proto_field *out)
{
    if (vp_cursor_left(c) == 0)
        return false;
    uint64_t tag = vp_cursor_uleb(c);
    *out = (struct vp_proto_field){.number = tag >> 3, .wire = tag & 7, .bytes = vp_cursor_on(NULL, 0)};
    if (out->wire == VP_WIRE_NUMBER)
        out->value = vp_cursor_uleb(c);
    else if (out->wire == VP_WIRE_BYTES)
        out->bytes = vp_cursor_slice(c, vp_cursor_uleb(c));
    else if (out->wire == VP_WIRE_FIXED64 || out->wire == VP_WIRE_FIXED32)
        out->value = vp_cursor_le(c, out->wire == VP_WIRE_FIXED64 ? 8 : 4);
    else
        c->bad = true;
    return !c->bad;
}

static inline void vp_proto_put_number(struct vp_buffer *message, unsigned field, uint64_t value)
{
    vp_buffer_uleb(message, field << 3 | VP_WIRE_NUMBER);
    vp_buffer_uleb(message, value);
}

static inline void vp_proto_put_bytes(struct vp_buffer *message, unsigned field, const void *bytes,
                                      size_t count)
{
    vp_buffer_uleb(message, field << 3 | VP_WIRE_BYTES);
    vp_buffer_uleb(message, count);
    vp_buffer_put(message, bytes, count);
}

static inline void vp_proto_put_string(struct vp_buffer *message, unsigned field, const char *text)
{
    vp_proto_put_bytes(message, field, text, strlen(text));
}

/* Empties `part` for the next. */
static inline void vp_proto_put_part(struct vp_buffer *message, unsigned field, struct vp_buffer *part)
{
    vp_proto_put_bytes(message, field, part->at, part->count);
    part->count = 0;
}
