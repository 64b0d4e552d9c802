/* paging.h: the format of x86 page tables, for the walks in C and in BPF. Level 0 holds the smallest pages.
 */
#pragma once

#include "capture/snapshot.h"

enum { VP_X86_PRESENT = 1, VP_X86_WRITABLE = 2, VP_X86_USER = 4, VP_X86_LARGE = 0x80 };
#define VP_X86_NO_EXECUTE (UINT64_C(1) << 63)
#define VP_X86_FRAME UINT64_C(0x000ffffffffff000)
#define VP_X86_PAE_ROOT UINT64_C(0xffffffe0)

/* `long_mode` is EFER's bit for that. */
static inline enum vp_paging vp_x86_paging(uint64_t cr0, uint64_t cr4, bool long_mode)
{
    enum { CR0_PAGING_BIT = 31, CR4_PAE = 1 << 5, CR4_FIVE_LEVELS = 1 << 12 };
    if (!(cr0 >> CR0_PAGING_BIT & 1))
        return VP_PAGING_OFF;
    if (long_mode)
        return cr4 & CR4_FIVE_LEVELS ? VP_PAGING_5_LEVEL : VP_PAGING_4_LEVEL;
    return cr4 & CR4_PAE ? VP_PAGING_PAE : VP_PAGING_32;
}

enum { VP_X86_EFER_LONG_MODE = 1 << 10 };

static inline unsigned vp_x86_levels(uint32_t paging)
{
    return paging - VP_PAGING_32 + 2;
}

static inline unsigned vp_x86_entry_bytes(uint32_t paging)
{
    return paging == VP_PAGING_32 ? 4 : 8;
}

/* An entry at that level covers 1 << this many bytes. */
static inline unsigned vp_x86_shift(uint32_t paging, unsigned level)
{
    return 12 + level * (paging == VP_PAGING_32 ? 10 : 9);
}

static inline bool vp_x86_is_canonical(uint32_t paging, uint64_t address)
{
    if (paging < VP_PAGING_4_LEVEL)
        return address >> 32 == 0;
    return (uint64_t)((int64_t)address >> (paging == VP_PAGING_5_LEVEL ? 56 : 47)) + 1 <= 1;
}

static inline uint64_t vp_x86_entry_at(uint32_t paging, unsigned level, uint64_t table, uint64_t address)
{
    return table + (address >> vp_x86_shift(paging, level)) * vp_x86_entry_bytes(paging) % 4096;
}

/* Does this entry give a page, and not a further table? */
static inline bool vp_x86_is_page(uint32_t paging, unsigned level, uint64_t entry)
{
    return level == 0 || ((entry & VP_X86_LARGE) && level <= (paging < VP_PAGING_4_LEVEL ? 1 : 2));
}

static inline uint64_t vp_x86_physical(uint32_t paging, unsigned level, uint64_t entry, uint64_t address)
{
    uint64_t within = (UINT64_C(1) << vp_x86_shift(paging, level)) - 1;
    uint64_t above_4_gib = paging == VP_PAGING_32 && level == 1 ? (entry >> 13 & 0xff) << 32 : 0; /* PSE-36 */
    return (entry & VP_X86_FRAME & ~within) | (address & within) | above_4_gib;
}
