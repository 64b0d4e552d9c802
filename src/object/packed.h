/* packed.h: the debug information of an ELF file that is compressed. */
#pragma once

#include "base/buffer.h"
#include "object/elf.h"

/* A section such as ".debug_frame", also by the name that it has if compressed in GNU's older way; or NULL.
 */
const struct vp_elf_section *vp_debug_section(const struct vp_elf *elf, const char *name);
/* MiniDebugInfo: an ELF file with the symbols that .dynsym lacks. It fills an empty buffer, and fails if
 * there is none, or it is damaged or over 256 MiB. */
bool vp_unpack_mini_debug_info(const struct vp_elf *elf, struct vp_buffer *out);
/* Do its compressed sections, taken together, expand further than real ones? */
bool vp_elf_holds_bomb(const struct vp_elf *elf);
