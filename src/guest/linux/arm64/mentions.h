/* mentions.h: reads what A64 code mentions, as vp_linux_cpu has it. Any bytes may be given. */
#pragma once

#include "guest/linux/derive/mentions.h"

void vp_arm64_mentions(const uint8_t *code, size_t size, uint64_t address, unsigned word, vp_mentions *out);
