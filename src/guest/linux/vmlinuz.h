/* vmlinuz.h: unpacks the kernel inside a boot image. That is an ELF file, or the bytes that go into memory.
 */
#pragma once

#include "base/buffer.h"
#include "base/bytes.h"

/* Where it lies in the file, by a header that is not trusted. */
struct vp_payload {
    uint64_t offset, length;
    bool compressed; /* it then ends in four bytes that give its whole size */
};

/* `path` is for messages. */
bool vp_vmlinuz_unpack(const struct vp_bytes *file, const struct vp_payload *place, const char *path,
                       struct vp_buffer *out, struct vp_err *err) VP_MUST_USE;
