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

struct vp_program;

/* Borrows the headers, with their bytes, and the finder, which may be NULL. */
struct vp_program *vp_program_new(const char *path, const struct vp_elf *elf,
                                  const struct vp_file_finder *finder);
void vp_program_free(struct vp_program *program);
/* As vp_walk_stack. With no stack it gives the leaf alone. */
enum vp_stack_end vp_program_walk(struct vp_program *program, const struct vp_registers *registers,
                                  const struct vp_stack_window *stack, uint8_t mode, bool pc_lags,
                                  vp_frames *frames);
