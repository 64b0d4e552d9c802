/* discover.h: finds a running Linux kernel, and its symbols, from nothing but page tables. */
#pragma once

#include "guest/linux/ksyms.h"
#include "guest/space.h"

struct vp_discovery {
    struct vp_ksyms symbols; /* sorted by address */
    uint64_t landmark;       /* the address of constant bytes that tell this kernel from another */
};

/* `hint` is an address in the kernel's code, or 0. On failure *out is left empty. */
bool vp_discover(const struct vp_space *space, uint64_t hint, struct vp_discovery *out);
