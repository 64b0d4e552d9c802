#include "runtime/jvm/jvm.h"
#include "runtime/python/python.h"

const struct vp_runtime *const vp_runtimes[] = {
    &vp_hotspot,
    &vp_python,
    NULL,
};
