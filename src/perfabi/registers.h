/* registers.h: the user registers in a perf sample. Each architecture has its own implementation. */
#pragma once

#include "base/cursor.h"
#include "base/registers.h"

uint64_t vp_perf_register_mask(void);
/* Reads the ABI and then the registers of that mask. */
void vp_perf_parse_registers(struct vp_cursor *c, struct vp_registers *out);
