/* given.h: the file that the user names with kernel=. Nothing in it is used until it has been shown to be
 * what the guest is running. */
#pragma once

#include "base/buffer.h"
#include "guest/linux/discover.h"
#include "guest/linux/layout.h"

enum vp_given_kind { VP_GIVEN_NOTHING, VP_GIVEN_SYMBOL_LIST, VP_GIVEN_LINUX, VP_GIVEN_PROGRAM };

struct vp_given {
    enum vp_given_kind kind;
    char *path;
    struct vp_buffer unpacked;
    struct vp_elf elf; /* for Linux and a program. Of a kernel that is no ELF file, just its build id */
    uint64_t notes, notes_size; /* for Linux: where that id is loaded */
    struct vp_ksyms symbols;    /* for Linux and a list; at link-time addresses, sorted */
    struct vp_layout layout;
};

/* Borrows the descriptor, which may be -1. Close it either way. */
bool vp_given_open(struct vp_given *given, int fd, const char *path, struct vp_err *err) VP_MUST_USE;
void vp_given_close(struct vp_given *given);

/* Is it the kernel whose own symbols were found? If so, *slide is how far that was moved. */
bool vp_given_matches(const struct vp_given *given, const struct vp_space *space,
                      const struct vp_ksyms *found, uint64_t *slide);
/* For a kernel that carries no symbols: looks for the file's build id wherever the kernel may have been
 * moved to, and takes the symbols from the file. */
bool vp_given_discover(const struct vp_given *given, const struct vp_space *space, struct vp_discovery *out);
