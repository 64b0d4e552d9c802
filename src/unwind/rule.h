/* rule.h: how to get from one frame to its caller, for one range of addresses. */
#pragma once

#include <stddef.h>
#include <string.h>

#include "base/registers.h"

enum vp_recovery {
    VP_RECOVER_SAME,
    VP_RECOVER_UNDEFINED,
    VP_RECOVER_AT_OFFSET,     /* stored at CFA + operand */
    VP_RECOVER_IS_OFFSET,     /* equal to CFA + operand */
    VP_RECOVER_IN_REGISTER,   /* equal to the register `operand` */
    VP_RECOVER_AT_EXPRESSION, /* these two: `length` bytes at expressions + operand */
    VP_RECOVER_IS_EXPRESSION,
};

struct vp_saved {
    int32_t operand;
    uint16_t length;
    uint8_t number, how;
};

enum vp_rule_origin {
    VP_RULE_GIVEN,    /* by a table or by the ABI */
    VP_RULE_DERIVED,  /* from the code, which shows it for certain */
    VP_RULE_PRESUMED, /* from the code, if a call returns, or if the function starts where it seems to */
};

struct vp_rule {
    /* Relative to the address that was looked up, so that they hold wherever the code is loaded. */
    uint32_t into_function; /* back to the function's start */
    uint32_t to_next_rule;  /* on to the function's next rule; 0 if this is its last */
    const uint8_t *expressions;
    struct vp_saved cfa; /* IS_OFFSET from the register `number`, or IS_EXPRESSION */
    bool signal_frame;   /* the caller was interrupted: its pc is no return address */
    bool outermost;
    bool switches_stacks; /* the caller is on another stack, and is found by the frame pointer */
    uint8_t origin;       /* enum vp_rule_origin */
    uint8_t saved_count;
    struct vp_saved saved[VP_MAX_REGISTERS]; /* registers not listed keep their values */
};

/* A rule with room for its expressions. */
struct vp_made_rule {
    struct vp_rule rule;
    uint8_t expressions[64];
};

static inline void vp_made_rule_copy(struct vp_made_rule *to, const struct vp_made_rule *from)
{
    memcpy(to, from, sizeof *to);
    to->rule.expressions = to->expressions;
}

/* How many bytes of `expressions` the rule uses. */
static inline size_t vp_rule_expression_bytes(const struct vp_rule *rule)
{
    size_t most = 0;
    for (size_t i = 0; i <= rule->saved_count; i++) {
        const struct vp_saved *saved = i < rule->saved_count ? &rule->saved[i] : &rule->cfa;
        size_t end = saved->how >= VP_RECOVER_AT_EXPRESSION ? (size_t)saved->operand + saved->length : 0;
        most = end > most ? end : most;
    }
    return most;
}

/* NULL if the register keeps its value. */
static inline const struct vp_saved *vp_rule_saved(const struct vp_rule *rule, unsigned number)
{
    for (size_t i = 0; i < rule->saved_count; i++)
        if (rule->saved[i].number == number)
            return &rule->saved[i];
    return NULL;
}
