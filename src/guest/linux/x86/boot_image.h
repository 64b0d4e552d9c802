/* boot_image.h: a bzImage, as vp_linux_cpu has it. */
#pragma once

#include "guest/linux/vmlinuz.h"

bool vp_x86_find_payload(const struct vp_bytes *file, struct vp_payload *out);
