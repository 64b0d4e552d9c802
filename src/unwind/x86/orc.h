/* orc.h: Linux's own unwind tables for x86-64, in any of their encodings. */
#pragma once

#include <stdbool.h>

#include "unwind/orc.h"

enum vp_orc_encoding {
    VP_ORC_UNKNOWN,
    VP_ORC_END_BIT,    /* up to Linux 6.3 */
    VP_ORC_END_TYPE,   /* since */
    VP_ORC_RENUMBERED, /* the same with other numbers for the bases, in Linux 7 */
};

enum vp_orc_kind {
    VP_ORC_UNDEFINED,
    VP_ORC_OUTERMOST,
    VP_ORC_CALL,      /* the return address is just below the frame's address */
    VP_ORC_REGISTERS, /* a struct pt_regs is at it */
    VP_ORC_INTERRUPT, /* only what the CPU pushes on an interrupt is at it */
};

/* The numbers are those of Linux 6. */
enum vp_orc_base {
    VP_ORC_NONE,
    VP_ORC_FRAME,
    VP_ORC_DX,
    VP_ORC_DI,
    VP_ORC_BP,
    VP_ORC_SP,
    VP_ORC_R10,
    VP_ORC_R13,
    VP_ORC_AT_BP, /* the frame's address is stored at bp + offset */
    VP_ORC_AT_SP, /* it is the offset plus what is stored at sp */
    VP_ORC_AX,
};

struct vp_orc_rule {
    enum vp_orc_kind kind;
    uint8_t frame_base, bp_base; /* enum vp_orc_base; the saved bp is stored at its base + offset */
    int16_t frame_offset, bp_offset;
    bool interrupted; /* the caller's pc is no return address */
    uint64_t next;    /* where the next rule starts; 0 if there is none */
};

/* Tells the encodings apart by what most entries say: that a function was called. */
unsigned vp_orc_encoding_of(const uint8_t *entries, size_t count);
/* An unsorted table gives some rule or none, and no fault. */
struct vp_orc_rule vp_orc_find(const struct vp_orc_table *table, uint64_t address);
