/* derived.h: unwind rules from a file's code, with what its symbols tell of that. */
#pragma once

#include "object/symbols.h"
#include "unwind/derive.h"

/* It borrows both. */
struct vp_code_source vp_code_of_file(const struct vp_elf *elf, const struct vp_symbols *symbols);
/* Where the function at `address` starts, as far as its frame goes; or 0. */
uint64_t vp_start_of_frame(const struct vp_symbols *symbols, uint64_t address);
