/* effects.h: vp_arch's `execute` for x86's two ABIs. */
#pragma once

#include "unwind/code.h"

struct vp_executed vp_x86_64_execute(struct vp_code *code, uint64_t address, struct vp_effects *effects);
struct vp_executed vp_i386_execute(struct vp_code *code, uint64_t address, struct vp_effects *effects);
