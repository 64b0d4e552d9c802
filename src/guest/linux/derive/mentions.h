/* mentions.h: the addresses and offsets that a function's machine code mentions. They only suggest where a
 * variable or a member lies: registers are not followed, so an offset may be of any structure. */
#pragma once

#include "base/memory.h"

enum vp_mention_kind {
    VP_MENTION_MEMBER,   /* an offset from a register */
    VP_MENTION_VARIABLE, /* an address */
    VP_MENTION_PER_CPU,  /* an address in each CPU's own area */
    VP_MENTION_CONSTANT, /* a number, which may be either */
};

enum vp_access { VP_ACCESS_OTHER, VP_ACCESS_LOAD, VP_ACCESS_STORE, VP_ACCESS_OR, VP_ACCESS_AND };

struct vp_mention {
    uint64_t value;
    uint64_t constant; /* what the same instruction stores there, or combines with it */
    enum vp_mention_kind kind;
    enum vp_access access;
    unsigned width; /* of a load or store, in bytes */
};

typedef VP_VEC(struct vp_mention) vp_mentions;
