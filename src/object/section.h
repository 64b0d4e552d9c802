/* section.h: a section of an ELF file, which may be compressed by zlib or zstd. */
#pragma once

#include "base/bytes.h"

enum { VP_SECTION_ALLOWANCE = 1 << 20, VP_SECTION_RATIO = 100 }; /* see vp_is_bomb */

struct vp_elf_section {
    const char *name;
    uint64_t offset, address, size, flags;
    uint32_t type, link;
    unsigned word; /* of its file */
};

bool vp_section_is_packed(const struct vp_elf_section *section);
/* 0 unless it is compressed. */
uint64_t vp_section_expanded_size(const struct vp_bytes *file, const struct vp_elf_section *section);
/* As vp_bytes_copy, but expanded if it is compressed. NULL also if it is damaged, or expands too far.
 * `section` may be NULL. */
uint8_t *vp_section_contents(const struct vp_bytes *file, const struct vp_elf_section *section, size_t limit,
                             size_t *size);
