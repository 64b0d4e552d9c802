/* trace.h: what the unwinder is given, and what it gives. */
#pragma once

#include "base/stack_end.h"
#include "unwind/arch.h"
#include "unwind/rule.h"
#include "unwind/stack.h"

enum { VP_MAX_DEPTH = 32768 };

struct vp_code_ops {
    /* The rule at `address`, valid until the next call. Otherwise NULL and *why: VP_END_NO_MAPPING if that
     * is not code, VP_END_COMPLETE if it is an entry point, else the reason that there is no rule, in which
     * case the frame pointer is tried, unless that is VP_END_NO_FRAME_POINTER. With `is_call`, the address is
     * a return address less one. */
    const struct vp_rule *(*rule_at)(void *context, uint64_t address, bool is_call, enum vp_stack_end *why);
    /* False if the code's bytes are not at hand. */
    bool (*read_code)(void *context, uint64_t address, void *out, size_t count);
    /* Where the function at `address` starts; 0 if that is not known. */
    uint64_t (*function_start)(void *context, uint64_t address);
    /* May the code there, which has no rule, use the frame pointer's register for other things? A step out of
     * it must then be borne out by the stack. May put a better reason in `why`, for when it is not. This one
     * may be NULL. */
    bool (*may_lack_frame)(void *context, uint64_t address, enum vp_stack_end *why);
    /* Steps over a frame of a runtime's code, ahead of any rule. False if it is none. Otherwise it sets *end:
     * to VP_END_COMPLETE with the caller's registers, whose pc is 0 if there is no caller; or to the reason
     * that they cannot be had. This one may be NULL too. */
    bool (*step)(void *context, const struct vp_registers *frame, bool interrupted,
                 struct vp_registers *caller, enum vp_stack_end *end);
    /* Is anything executable there? It leaves the last rule valid. If NULL, no return address is signed. */
    bool (*is_code)(void *context, uint64_t address);
};

struct vp_unwind_input {
    struct vp_registers registers;
    const struct vp_stack_window *stack;
    const struct vp_code_ops *code;
    void *context;
    /* An emulator keeps the pc only at the start of each block, while the other registers move on. The
     * unwinder then looks for the place in that block which fits the stack. It needs the stack from one
     * word below the stack pointer. */
    bool pc_lags;
};

/* How the step to a frame was made. */
enum vp_found_by { VP_FOUND_BY_RULE, VP_FOUND_BY_GUESS, VP_FOUND_BY_CODE };

/* Large: allocate it once. */
struct vp_trace {
    size_t depth; /* at least 1 */
    enum vp_stack_end end;
    bool has_unproven_caller;       /* it was left out, though nothing spoke against it */
    uint64_t address[VP_MAX_DEPTH]; /* leaf first; for a caller, the return address less one */
    uint8_t found[VP_MAX_DEPTH];    /* enum vp_found_by */
    struct vp_registers *registers; /* if the caller sets it: room for those of each frame */
};
