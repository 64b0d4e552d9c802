/* space.h: a guest's virtual memory, through page tables of any kind. */
#pragma once

#include "guest/ram.h"

struct vp_space {
    struct vp_ram *ram;
    uint64_t root;   /* its flag bits are ignored, but for one that tells which half it maps */
    uint32_t paging; /* enum vp_paging */
};

/* The vCPU's tables for that address's half. */
static inline struct vp_space vp_vcpu_space(struct vp_ram *ram, const struct vp_vcpu_state *state,
                                            uint64_t address)
{
    return (struct vp_space){ram, vp_vcpu_root_for(state, address), state->paging};
}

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
    uint32_t page_size;
    /* Where the kernel's half has a root of its own, that has these bits beyond its table's address. */
    uint32_t kernel_root_bits;
};

enum { VP_LARGE_PAGE = 2 << 20 };
extern const struct vp_paging_format vp_paging_32, vp_paging_pae, vp_paging_4_level, vp_paging_5_level;
extern const struct vp_paging_format vp_paging_arm64[]; /* each is for VP_PAGING_WIDTHS kinds */

/* An unknown number gives a format that maps nothing. */
const struct vp_paging_format *vp_paging_format(uint32_t paging);

static inline unsigned vp_paging_word(uint32_t paging)
{
    return vp_paging_format(paging)->word;
}

/* For a format's walk: the entry at that physical address; 0 if it cannot be read. A kernel does not free the
 * tables near its root, so an entry of its own is kept for later walks if `lasts` says so. That may be NULL.
 */
uint64_t vp_space_entry(const struct vp_space *space, uint64_t place, unsigned width,
                        bool (*lasts)(uint64_t entry));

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
