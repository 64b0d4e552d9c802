/* cpu.h: the CPU that this build runs on. See unwind/arch.h for how to add one. */
#pragma once

#include "base/registers.h"

extern const struct vp_host_cpu {
    enum vp_abi abi;          /* of its 64-bit programs and kernels, even in a 32-bit build */
    enum vp_abi narrow_abi;   /* of its 32-bit programs; none if they cannot be unwound */
    unsigned ioctl_number;    /* of that system call, in that ABI */
    uint64_t (*cycles)(void); /* the counter by which some JIT compilers tell the time */
    const char *family;       /* as OProfile calls it */
} vp_host_cpu;
