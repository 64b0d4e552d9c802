/* registers.h: the user registers in a perf sample. */
#pragma once

#include "base/cursor.h"
#include "base/registers.h"

uint64_t vp_perf_register_mask(void);
/* Reads the ABI and then the registers of that mask. `arch` is the machine as uname gives it, or NULL. The
 * ABI is left as none if we do not know that architecture, or the registers are too few to unwind with. False
 * for a 32-bit program that its CPU's table does not know. */
bool vp_perf_parse_registers(struct vp_cursor *c, const char *arch, uint64_t mask, struct vp_registers *out);
/* The link register among those, even if they are too few to unwind with; or 0. */
uint64_t vp_perf_link_among(const char *arch, uint64_t mask, const struct vp_registers *registers);
/* Of the registers of the kernel's code at `pc`, only the link register is wanted. Both give 0 if there is
 * none. */
uint64_t vp_perf_link_mask(void);
uint64_t vp_perf_parse_link(struct vp_cursor *c, const char *arch, uint64_t mask, uint64_t pc);
/* From the kernel's struct pt_regs, or from what ptrace gives as NT_PRSTATUS. Leaves *out if that is neither.
 */
bool vp_parse_saved_registers(const uint8_t *bytes, size_t length, struct vp_registers *out);
