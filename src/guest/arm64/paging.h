/* paging.h: the format of arm64 page tables, for the walks in C and in BPF. Level 0 holds the smallest pages,
 * which is the reverse of Arm's numbering.
 *
 * Each half of the address space has a root of its own, so a space is one half. Its root is the physical
 * address of the top table, plus VP_ARM64_UPPER for the kernel's half. To walk:
 *
 *     if (!vp_arm64_is_paging(paging) || !vp_arm64_covers(paging, root, address)) fail;
 *     table = root & VP_ARM64_ROOT_MASK;
 *     for (level = vp_arm64_levels(paging) - 1;; level--) {
 *         entry = the 8 bytes at vp_arm64_entry_at(paging, level, table, address);
 *         if (vp_arm64_is_page(paging, level, entry)) return vp_arm64_physical(paging, level, entry,
 * address); if (!vp_arm64_is_table(level, entry)) fail; table = vp_arm64_frame(paging, entry);
 *     } */
#pragma once

#include "capture/snapshot.h"

/* With LPA2, the entries for the two smaller sizes of page hold 52 bits of address. */
enum vp_arm64_granule {
    VP_ARM64_4K,
    VP_ARM64_16K,
    VP_ARM64_64K,
    VP_ARM64_4K_LPA2,
    VP_ARM64_16K_LPA2,
    VP_ARM64_GRANULES
};

enum { VP_ARM64_LEAST_BITS = 21, VP_ARM64_MOST_BITS = 52, VP_ARM64_MOST_LEVELS = 5, VP_ARM64_UPPER = 1 };
enum { VP_ARM64_WIDTHS = VP_ARM64_MOST_BITS - VP_ARM64_LEAST_BITS + 1 };
#define VP_ARM64_ROOT_MASK UINT64_C(0x000ffffffffffff0)

/* A half has 1 << `bits` bytes. */
static inline uint32_t vp_arm64_paging(enum vp_arm64_granule granule, unsigned bits)
{
    return VP_PAGING_ARM64 + granule * VP_ARM64_WIDTHS + (bits - VP_ARM64_LEAST_BITS) % VP_ARM64_WIDTHS;
}

/* The functions below need this to hold. */
static inline bool vp_arm64_is_paging(uint32_t paging)
{
    return paging - VP_PAGING_ARM64 < VP_ARM64_GRANULES * VP_ARM64_WIDTHS;
}

static inline enum vp_arm64_granule vp_arm64_granule(uint32_t paging)
{
    return (enum vp_arm64_granule)((paging - VP_PAGING_ARM64) / VP_ARM64_WIDTHS);
}

static inline unsigned vp_arm64_bits(uint32_t paging)
{
    return (paging - VP_PAGING_ARM64) % VP_ARM64_WIDTHS + VP_ARM64_LEAST_BITS;
}

/* An entry at that level covers 1 << this many bytes. */
static inline unsigned vp_arm64_shift(uint32_t paging, unsigned level)
{
    unsigned page = 12 + 2 * ((unsigned)vp_arm64_granule(paging) % VP_ARM64_4K_LPA2);
    return page + level * (page - 3);
}

static inline unsigned vp_arm64_levels(uint32_t paging)
{
    unsigned page = vp_arm64_shift(paging, 0);
    return (vp_arm64_bits(paging) - page - 1) / (page - 3) + 1;
}

/* Is the address in that root's half? Its top byte may hold a tag. */
static inline bool vp_arm64_covers(uint32_t paging, uint64_t root, uint64_t address)
{
    return (root & VP_ARM64_UPPER ? ~address : address) << 8 >> (8 + vp_arm64_bits(paging)) == 0;
}

static inline uint64_t vp_arm64_entry_at(uint32_t paging, unsigned level, uint64_t table, uint64_t address)
{
    uint64_t within_half = address & ((UINT64_C(1) << vp_arm64_bits(paging)) - 1);
    return table + ((within_half >> vp_arm64_shift(paging, level)) * 8 &
                    ((UINT64_C(1) << vp_arm64_shift(paging, 0)) - 1));
}

static inline bool vp_arm64_is_table(unsigned level, uint64_t entry)
{
    return level > 0 && (entry & 3) == 3;
}

/* Does this entry give a page or a block? */
static inline bool vp_arm64_is_page(uint32_t paging, unsigned level, uint64_t entry)
{
    enum { LARGEST_BLOCK = 42 };
    return level == 0 ? (entry & 3) == 3 : (entry & 3) == 1 && vp_arm64_shift(paging, level) <= LARGEST_BLOCK;
}

/* The address in an entry. Its highest bits, if it has over 48, lie among the lowest. */
static inline uint64_t vp_arm64_frame(uint32_t paging, uint64_t entry)
{
    enum vp_arm64_granule granule = vp_arm64_granule(paging);
    uint64_t frame = entry & -(UINT64_C(1) << vp_arm64_shift(paging, 0));
    if (granule >= VP_ARM64_4K_LPA2)
        return (frame & ((UINT64_C(1) << 50) - 1)) | (entry >> 8 & 3) << 50;
    return (frame & ((UINT64_C(1) << 48) - 1)) | (granule == VP_ARM64_64K ? (entry >> 12 & 15) << 48 : 0);
}

static inline uint64_t vp_arm64_physical(uint32_t paging, unsigned level, uint64_t entry, uint64_t address)
{
    uint64_t within = (UINT64_C(1) << vp_arm64_shift(paging, level)) - 1;
    return (vp_arm64_frame(paging, entry) & ~within) | (address & within);
}
