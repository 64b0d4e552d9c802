/* derive.h: unwind rules from the code itself, for hand-written assembly, generated code, the linker's stubs
 * and programs that were built without tables. */
#pragma once

#include "unwind/arch.h"

struct vp_code_source {
    struct vp_bytes bytes; /* by address */
    /* May be NULL. Is the function there known by its name never to return? */
    bool (*never_returns)(const void *context, uint64_t function);
    const void *context;
};

/* With `is_call`, `address` is a return address less one. `function`
 * is where that starts, or 0. The rule points into `out`. */
bool vp_derive_rule(const struct vp_arch *arch, const struct vp_code_source *code, uint64_t address,
                    bool is_call, uint64_t function, struct vp_made_rule *out);
/* The same, only for the code through which a signal's handler returns. */
bool vp_derive_signal_rule(const struct vp_arch *arch, const struct vp_bytes *code, uint64_t address,
                           bool is_call, struct vp_made_rule *out);
