/* derive.h: unwind rules from the code itself. On arm64, the linker's stubs and the vDSO come with none. */
#pragma once

#include "unwind/arch.h"

/* As vp_arch's `derive_rule`. */
bool vp_arm64_derive_rule(const struct vp_bytes *code, uint64_t address, uint64_t function,
                          struct vp_rule *out);
