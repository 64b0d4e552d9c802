/* code.h: machine code that is being followed, and where each instruction leads. */
#pragma once

#include "base/bytes.h"
#include "unwind/effects.h"

enum { VP_CODE_LINE = 256, VP_CODE_LINES = 16 };

/* Each read may be a system call, so lines are kept. Start with all but `bytes` zero. */
struct vp_code {
    const struct vp_bytes *bytes; /* by address */
    struct vp_code_line {
        uint64_t end;
        bool readable;
        uint8_t bytes[VP_CODE_LINE];
    } lines[VP_CODE_LINES];
};

/* Copies up to `count` bytes, and returns how many. The rest become zeros. */
size_t vp_code_fetch(struct vp_code *code, uint64_t address, uint8_t *out, size_t count);

enum vp_flow {
    VP_FLOW_TRAP, /* or an instruction that is not known, or cannot be read */
    VP_FLOW_NEXT,
    VP_FLOW_PADDING,
    VP_FLOW_BRANCH,
    VP_FLOW_JUMP,
    VP_FLOW_CALL,
    VP_FLOW_COMPUTED_JUMP,
    VP_FLOW_TAIL_CALL, /* a jump through the linker's table */
    VP_FLOW_RETURN,
};

struct vp_executed {
    enum vp_flow flow;
    unsigned length; /* never 0 */
    uint64_t target; /* of a branch, a jump or a direct call; else 0 */
    unsigned
        arguments_popped; /* the bytes that a return takes off the stack as well; the effects lack that */
    struct vp_value return_to; /* after a return or a tail call, which count as done in the effects */
};
