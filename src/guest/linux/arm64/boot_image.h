/* boot_image.h: an Image, as it is, under gzip or in EFI's zboot wrapper. These are as vp_linux_cpu has them.
 */
#pragma once

#include "guest/linux/vmlinuz.h"

bool vp_arm64_find_payload(const struct vp_bytes *file, struct vp_payload *out);
uint64_t vp_arm64_code_offset(const struct vp_bytes *kernel);
