/* disassemble.h: machine code as text, by objdump. It is given bare bytes, so it parses no untrusted file. */
#pragma once

#include "base/memory.h"
#include "stream/sample.h"

struct vp_decoded {
    uint64_t offset;
    char *text; /* for the caller to free */
};

typedef VP_VEC(struct vp_decoded) vp_decoded_list;

/* Appends the instructions in order. `address` is that of the first, for the targets of jumps. */
bool vp_disassemble(const struct vp_code_copy *code, uint64_t address, bool intel, vp_decoded_list *out,
                    struct vp_err *err) VP_MUST_USE;
