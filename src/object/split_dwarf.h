/* split_dwarf.h: takes one unit out of a .dwo file or a package of them (.dwp), as a plain .dwo file for
 * libdw. Its older releases read no packages. The index of those is in section 7.3.5 of DWARF 5. */
#pragma once

#include "base/buffer.h"
#include "object/elf.h"

enum { VP_SPLIT_SECTIONS = 7 };

/* All zero is closed. It must not move. */
struct vp_split_file {
    struct vp_elf elf;
    struct vp_split_section {
        uint64_t start, size; /* in the file, unless it has been expanded */
        uint8_t *expanded;
    } sections[VP_SPLIT_SECTIONS];
};

/* Borrows the bytes. False if they have no split DWARF that can be read. Close it either way. */
bool vp_split_file_open(struct vp_split_file *file, struct vp_bytes bytes);
/* Fills an empty buffer. False if a package has no unit of that id. A .dwo file's id is left to libdw. */
bool vp_split_file_extract(const struct vp_split_file *file, uint64_t id, struct vp_buffer *out);
void vp_split_file_close(struct vp_split_file *file);
