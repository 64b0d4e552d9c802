/* types.h: what a kernel's debugging information says of its structures, be it BTF or DWARF. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct vp_member {
    uint64_t bit_offset; /* for an enumerator, its value */
    uint64_t size;       /* of its type, in bytes */
    uint64_t type;
};

/* A type is a nonzero number that only its source understands. */
struct vp_types {
    /* The struct or enum of that name, as a member at offset 0. */
    bool (*find)(void *context, const char *name, struct vp_member *out);
    /* Looks into anonymous members too. */
    bool (*member)(void *context, uint64_t type, const char *name, struct vp_member *out);
    void *context;
};
