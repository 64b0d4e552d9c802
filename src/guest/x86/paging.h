/* paging.h: a guest's virtual memory, through x86 page tables of any kind. A walk reads at most five
 * entries, whatever they hold. */
#pragma once

#include "guest/ram.h"

/* With page-table isolation, Linux keeps a process's user tables one page after its kernel tables. */
#define VP_PTI_USER_ROOT UINT64_C(0x1000)

struct vp_space {
    struct vp_ram *ram;
    uint64_t root;   /* CR3; its flag bits are ignored */
    uint32_t paging; /* enum vp_paging */
};

struct vp_translation {
    uint64_t physical;
    uint64_t span; /* bytes from the address to the end of its page, or of the hole; never 0 */
    bool user, writable, executable;
};

static inline unsigned vp_paging_word(uint32_t paging)
{
    return paging >= VP_PAGING_4_LEVEL ? 8 : 4;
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
