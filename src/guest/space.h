/* space.h: a guest's virtual memory, through page tables of any kind. */
#pragma once

#include "guest/ram.h"

struct vp_space {
    struct vp_ram *ram;
    uint64_t root;   /* its flag bits are ignored */
    uint32_t paging; /* enum vp_paging */
};

struct vp_translation {
    uint64_t physical;
    uint64_t span; /* bytes from the address to the end of its page, or of the hole; never 0 */
    bool user, writable, executable;
    bool vacant; /* of a hole: its entry is empty, and not that of a page that was swapped out */
};

/* One kind of page tables. See unwind/arch.h for how to add a CPU. */
struct vp_paging_format {
    unsigned word;   /* bytes in an address */
    enum vp_abi abi; /* of a kernel that uses such tables */
    uint64_t root_mask;
    /* With page-table isolation, a process's user tables are at its kernel tables' address plus this bit. */
    uint64_t user_root_bit;
    /* Reads a bounded number of entries, whatever they hold. `out` starts as the identity. Sets *large if the
     * page is at least VP_LARGE_PAGE. */
    bool (*walk)(const struct vp_space *space, uint64_t address, struct vp_translation *out, bool *large);
};

enum { VP_LARGE_PAGE = 2 << 20 };
extern const struct vp_paging_format vp_paging_32, vp_paging_pae, vp_paging_4_level, vp_paging_5_level;

/* An unknown number gives a format that maps nothing. */
const struct vp_paging_format *vp_paging_format(uint32_t paging);

static inline unsigned vp_paging_word(uint32_t paging)
{
    return vp_paging_format(paging)->word;
}

/* The physical address of the top table. */
uint64_t vp_space_table(const struct vp_space *space);
/* Sets out->span even when it fails. */
bool vp_space_translate(const struct vp_space *space, uint64_t address, struct vp_translation *out);
/* Copies up to the first page that is not there, and returns how many bytes that was. */
size_t vp_space_copy(const struct vp_space *space, uint64_t address, void *out, size_t count);

static inline bool vp_space_read(const struct vp_space *space, uint64_t address, void *out, size_t count)
{
    return vp_space_copy(space, address, out, count) == count;
}

/* A little-endian integer of `width` <= 8 bytes. */
bool vp_space_number(const struct vp_space *space, uint64_t address, unsigned width, uint64_t *out);
/* A string, cut to fit. `out` always ends in a NUL. */
bool vp_space_string(const struct vp_space *space, uint64_t address, char *out, size_t size);
