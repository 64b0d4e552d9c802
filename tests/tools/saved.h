/* saved.h: a guest's snapshots, each followed by the reads of its memory that naming it took. The file is a
 * list of records: a header, then that many bytes. */
#pragma once

#include "base/file.h"

enum saved_kind {
    SAVED_SNAPSHOT, /* a struct vp_snapshot, cut to size */
    SAVED_READ,     /* a physical address, and the bytes there */
    /* A kernel's own tables take megabytes, so a reduced file has in their place: */
    SAVED_SYMBOL, /* "ADDRESS TYPE NAME", in order of address; the type '!' gives the kernel's landmark */
    SAVED_FIELD,  /* "NAME OFFSET SIZE BITS" of a member of its structures */
};

struct saved_header {
    uint32_t kind, length;
};

static inline void save(int fd, enum saved_kind kind, const void *first, size_t first_length,
                        const void *rest, size_t rest_length)
{
    struct saved_header header = {kind, (uint32_t)(first_length + rest_length)};
    if (!vp_write_all(fd, &header, sizeof header) || !vp_write_all(fd, first, first_length) ||
        !vp_write_all(fd, rest, rest_length))
        abort();
}

/* The linker's --wrap sends the program's calls of a function to the first, and the second is the function.
 */
#define WRAP(name) __typeof__(name) __wrap_##name, __real_##name
