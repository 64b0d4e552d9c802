/* image.h: finds things by their shapes in a copy of a kernel's data. Each search gives an offset in the
 * copy, or SIZE_MAX. */
#pragma once

#include "guest/linux/kallsyms.h"
#include "guest/linux/layout.h"
#include "object/elf.h"

size_t vp_image_find_init_task(const struct vp_kernel_copy *copy);
/* The first from `from` on. */
size_t vp_image_find_btf(const struct vp_kernel_copy *copy, size_t from, size_t *size);
/* The first that describes the kernel itself. */
size_t vp_image_find_layout(const struct vp_kernel_copy *copy, struct vp_layout *out, size_t *size);
/* The first table from `from` on that may be ORC's list of addresses. Its entries would follow it. */
size_t vp_image_find_orc(const struct vp_kernel_copy *copy, size_t from, uint64_t code_start, size_t *count);
enum { VP_BUILD_ID_NOTE_BYTES = 36 };
/* The note, if there is exactly one besides those of the programs that the kernel carries. */
size_t vp_image_find_build_id(const struct vp_kernel_copy *copy, struct vp_build_id *out);
