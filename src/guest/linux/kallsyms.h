/* kallsyms.h: recovers the kernel's compressed symbol table from a copy of its read-only data.
 * Nothing points to the tables, and their order and encoding differ between releases, so each is found by
 * its shape and checked against the others. Work is bounded by the length of the copy. */
#pragma once

#include "guest/linux/ksyms.h"

/* How many bytes after the digits vp_kallsyms_locate needs. */
enum { VP_KALLSYMS_LOOKAHEAD = 16 * 1024 };

struct vp_kernel_copy {
    const uint8_t *bytes;
    size_t length;
    uint64_t address; /* of the first byte; a multiple of 8 */
    unsigned word;
};

/* Offsets in the copy. */
struct vp_kallsyms_tables {
    size_t count_at, names, tokens, token_index;
    size_t end; /* no table reaches past this, which may lie beyond the copy so far */
    uint32_t count;
};

/* The first offset from `from` on that holds the tokens for the ten digits, or SIZE_MAX. */
size_t vp_kallsyms_find_digits(const struct vp_kernel_copy *copy, size_t from);
bool vp_kallsyms_locate(const struct vp_kernel_copy *copy, size_t digits, struct vp_kallsyms_tables *out);
/* Adds the symbols in order of address; on failure, none. */
bool vp_kallsyms_decode(const struct vp_kernel_copy *copy, const struct vp_kallsyms_tables *tables,
                        struct vp_ksyms *out);
