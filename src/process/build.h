/* build.h: a mapped file that holds a runtime. */
#pragma once

#include "process/address_space.h"
#include "runtime/runtime.h"

struct vp_build {
    const struct vp_runtime *runtime;
    struct vp_binary binary;
    void *opened; /* NULL if the version is not known */
    char version[VP_VERSION_TEXT];
    bool said_unknown;
};

/* No runtime has less code than this, so smaller mappings need not be looked at. */
enum { VP_LEAST_RUNTIME_CODE = 1 << 20 };

static inline bool vp_may_hold_runtime(const struct vp_region *region)
{
    return region->file && region->end - region->start >= VP_LEAST_RUNTIME_CODE;
}

/* NULL if it holds none, or cannot be read yet. The file owns the result. */
struct vp_build *vp_build_of(struct vp_file *file);
