/* orc.h: a table of ORC, Linux's own unwind format. What its entries mean depends on the CPU. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { VP_ORC_ADDRESS_BYTES = 4, VP_ORC_ENTRY_BYTES = 6 };

/* Borrows both arrays. Each address is an offset from its own place in the guest. */
struct vp_orc_table {
    const uint8_t *addresses, *entries;
    uint64_t addresses_at;
    size_t count;
    unsigned encoding; /* 0 if it is not known */
};
