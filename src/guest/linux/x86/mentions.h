/* mentions.h: decodes the integer instructions that a kernel is compiled to, as far as their operands. */
#pragma once

#include "guest/linux/derive/mentions.h"

/* Appends to `out`, up to the first instruction that it does not know. `word` is 4 or 8. */
void vp_x86_mentions(const uint8_t *code, size_t size, uint64_t address, unsigned word, vp_mentions *out);
