/* vmlinuz.h: unpacks the ELF file inside a boot image. Only x86 has such images. */
#pragma once

#include "base/buffer.h"
#include "base/bytes.h"

bool vp_is_vmlinuz(const struct vp_bytes *file);
/* `path` is for messages. */
bool vp_vmlinuz_unpack(const struct vp_bytes *file, const char *path, struct vp_buffer *out,
                       struct vp_err *err) VP_MUST_USE;
