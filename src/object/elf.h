/* elf.h: the headers of a little-endian ELF file of either class.
 * libelf wants a whole file; a guest's page cache has holes, so every part but the program headers is
 * optional here. */
#pragma once

#include <elf.h>

#include "base/bytes.h"
#include "base/memory.h"
#include "base/registers.h"
#include "object/section.h"
#include "stream/sample.h"

struct vp_elf_segment {
    uint64_t offset, address, physical, file_size, memory_size;
    uint32_t type, flags;
};

struct vp_elf {
    struct vp_bytes bytes; /* borrowed */
    unsigned word;         /* 4 or 8 */
    enum vp_abi abi;       /* VP_ABI_NONE for another architecture's */
    uint16_t type;
    uint64_t entry;
    struct vp_build_id build_id;
    VP_VEC(struct vp_elf_segment) segments;
    VP_VEC(struct vp_elf_section) sections;
    bool sections_unreadable; /* it has section headers, but they are not at hand */
    char *section_names;
};

/* False if it is not ELF, or its headers cannot be read. Close it either way. */
bool vp_elf_open(struct vp_elf *elf, struct vp_bytes bytes);
/* The same for all of a file. Borrows the descriptor, which may be -1. */
bool vp_elf_open_fd(struct vp_elf *elf, int fd);
void vp_elf_close(struct vp_elf *elf);

/* NULL if there is none, or it has no content in this file. */
const struct vp_elf_section *vp_elf_section(const struct vp_elf *elf, const char *name);
const struct vp_elf_segment *vp_elf_segment(const struct vp_elf *elf, uint32_t type);
/* As vp_bytes_copy. `section` may be NULL. */
uint8_t *vp_elf_copy(const struct vp_elf *elf, const struct vp_elf_section *section, size_t limit);

/* A separate debug file has the section headers of the code, but not the code, and its offsets mean nothing.
 */
bool vp_elf_holds_code(const struct vp_elf *elf);

/* The offsets at which a mapping of its code can start, with pages of any size. */
struct vp_code_range {
    uint64_t start, end;
};
struct vp_code_range vp_elf_code_range(const struct vp_elf *elf);

/* Between file offsets and link-time addresses, by the loaded segments. */
bool vp_elf_address_of(const struct vp_elf *elf, uint64_t offset, uint64_t *address);
bool vp_elf_offset_of(const struct vp_elf *elf, uint64_t address, uint64_t *offset);

/* The name and CRC-32 of a separate debug file. */
struct vp_debug_link {
    char name[256]; /* "" if there is none; it has no slash */
    uint32_t crc;
};
struct vp_debug_link vp_elf_debug_link(const struct vp_elf *elf);
/* Do the bytes, all of which it reads, have the link's checksum? */
bool vp_debug_link_matches(const struct vp_debug_link *link, const struct vp_bytes *bytes);

/* The file with the DWARF that dwz has moved out of this one. False if there is none, or the link is
 * malformed. The path is the file's own word, and may be relative to its folder. */
bool vp_elf_alt_link(const struct vp_elf *elf, char path[static 1024], struct vp_build_id *build_id);

/* Finds the GNU build id among the bytes of a note section. */
bool vp_elf_notes_build_id(const uint8_t *notes, size_t length, struct vp_build_id *out);
/* Its bytes by the addresses at which they are loaded. They borrow `elf`. */
struct vp_bytes vp_elf_by_address(const struct vp_elf *elf);
