/* generated_rules.h: the unwind rules that are derived from one process's generated code. The code can only
 * be read some time after a sample, so copies are kept: they show when it has been written over, and still
 * serve once the process has gone. */
#pragma once

#include "base/map.h"
#include "unwind/arch.h"

/* All zero is empty. */
struct vp_generated_rules {
    struct vp_map lines, rules;
    uint64_t last_used; /* by a sample of that time */
};

struct vp_generated_site {
    const struct vp_arch *arch;
    bool (*read)(void *context, uint64_t address, void *out, size_t count); /* the memory as it is now */
    void *context;
    uint64_t time;              /* of the sample */
    uint64_t address, function; /* these three as for vp_derive_rule */
    bool is_call;
};

/* NULL if there is none. It is valid until the next call. */
const struct vp_rule *vp_generated_rule(struct vp_generated_rules *rules,
                                        const struct vp_generated_site *site);
void vp_generated_rules_free(struct vp_generated_rules *rules);
