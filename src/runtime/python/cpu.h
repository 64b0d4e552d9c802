/* cpu.h: what the reader of CPython needs to know of machine code. */
#pragma once

#include "runtime/sample.h"

struct vp_python_cpu {
    /* Steps out of one of the stubs that `-X perf` puts before each function. False if this is none. */
    bool (*leave_trampoline)(struct vp_runtime_sample *sample, const struct vp_registers *frame,
                             struct vp_registers *caller);
};

extern const struct vp_python_cpu vp_python_x86_64, vp_python_arm64;
