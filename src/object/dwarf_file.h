/* dwarf_file.h: a file's DWARF, opened so that libdw neither expands a section nor opens another file itself.
 * Older releases of it know no zstd, and all pass over what they cannot read. */
#pragma once

#include <elfutils/libdw.h>

#include "base/error.h"
#include "base/memory.h"

/* All zero is closed. */
struct vp_dwarf_file {
    Dwarf *dwarf;
    Elf *elf;
    VP_VEC(struct vp_expanded {
        uint8_t *bytes;
        size_t size;
    }) expanded;
};

/* Borrows the descriptor during the call. The error's cause follows "its DWARF cannot be read: ". */
bool vp_dwarf_file_open(struct vp_dwarf_file *file, int fd, struct vp_err *err) VP_MUST_USE;
/* May that many bytes be written at the text, which libdw gave? They do not reach the file. */
bool vp_dwarf_file_has_room(const struct vp_dwarf_file *file, const char *text, size_t count);
void vp_dwarf_file_close(struct vp_dwarf_file *file);
