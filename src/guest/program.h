/* program.h: a guest that is not Linux, but one ELF program at its link-time addresses: a unikernel,
 * another system's kernel, firmware. */
#pragma once

#include "guest/space.h"
#include "object/elf.h"
#include "process/walk.h"

/* Is the address in the program's code? */
bool vp_program_covers(const struct vp_elf *elf, uint64_t address);
/* Does the guest's memory hold the program's build id or, if that is not loaded, all of its code? */
bool vp_program_is_loaded(const struct vp_elf *elf, const struct vp_space *space);

struct vp_program {
    const struct vp_elf *elf;
    struct vp_object *object;
};
/* As vp_walk has it; `program` is a struct vp_program. */
bool vp_program_locate(void *program, uint64_t address, struct vp_location *out);
