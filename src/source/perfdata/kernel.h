/* kernel.h: finds symbols for the kernel that a perf.data file was recorded on. All zero is empty. */
#pragma once

#include "source/perfdata/facts.h"

struct vp_perfdata_module {
    const char *name; /* in brackets */
    uint64_t start, length;
};

struct vp_perfdata_kernel {
    struct vp_build_id build_id;
    const char *anchor; /* a symbol, such as _text; NULL if none is known */
    uint64_t anchor_address, end;
    VP_VEC(struct vp_perfdata_module) modules;
};

/* Takes a mapping in the kernel, and gives it its name in brackets and its build id. */
void vp_perfdata_kernel_add(struct vp_perfdata_kernel *kernel, struct vp_perfdata_facts *facts,
                            struct vp_mapping *map);
/* Emits the symbols, moved to where that kernel was loaded, if any can be shown to be its own. */
void vp_perfdata_kernel_emit(const struct vp_perfdata_kernel *kernel, const struct vp_perfdata_facts *facts,
                             const struct vp_import_job *job);
