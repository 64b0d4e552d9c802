/* packed.h: the sections of an ELF file that are compressed. */
#pragma once

#include "base/buffer.h"
#include "object/elf.h"

/* These fill an empty buffer, and fail if there is no such section, or it is damaged or over 256 MiB. */

/* A debug section, such as ".debug_frame", compressed in either of ELF's ways. */
bool vp_unpack_debug_section(const struct vp_elf *elf, const char *name, struct vp_buffer *out);
/* MiniDebugInfo: an ELF file with the symbols that .dynsym lacks. */
bool vp_unpack_mini_debug_info(const struct vp_elf *elf, struct vp_buffer *out);
/* Do its compressed sections, taken together, expand further than real ones? libdw would expand them all. */
bool vp_elf_holds_bomb(const struct vp_elf *elf);
