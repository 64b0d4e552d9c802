#include "runtime/python/python.h"

const struct vp_runtime *const vp_runtimes[] = {
    &vp_python,
    NULL,
};
