#include "guest/arm64/paging.h"

#include "guest/space.h"

enum { USER = 6, READ_ONLY = 7, MAY_GET_DIRTY = 51, KERNEL_NEVER_RUNS = 53, USER_NEVER_RUNS = 54 };
/* These bits in the entry for a table hold for all that is under it. */
enum { ALL_KERNEL_NEVER_RUNS = 59, ALL_USER_NEVER_RUNS, ALL_KERNEL_ONLY, ALL_READ_ONLY };

static bool has(uint64_t entry, unsigned bit)
{
    return entry >> bit & 1;
}

static bool leads_to_table(uint64_t entry)
{
    return vp_arm64_is_table(1, entry);
}

static bool walk(const struct vp_space *space, uint64_t address, struct vp_translation *out, bool *large)
{
    uint32_t paging = space->paging;
    if (!vp_arm64_covers(paging, space->root, address)) {
        /* The hole reaches to where the half starts under the next tag, or under this one. */
        uint64_t start = space->root & VP_ARM64_UPPER ? UINT64_MAX << vp_arm64_bits(paging) : 0;
        out->span = (start - address) << 8 >> 8;
        return false;
    }
    uint64_t table = vp_space_table(space), above = 0;
    for (unsigned level = vp_arm64_levels(paging) - 1;; level--) {
        uint64_t size = UINT64_C(1) << vp_arm64_shift(paging, level);
        uint64_t entry = vp_space_entry(space, vp_arm64_entry_at(paging, level, table, address), sizeof entry,
                                        level >= 2 ? leads_to_table : NULL);
        out->span = size - address % size;
        out->vacant = entry == 0 && space->ram->allowance > 0;
        if (vp_arm64_is_page(paging, level, entry)) {
            *large = level > 0;
            out->physical = vp_arm64_physical(paging, level, entry, address);
            out->user = has(entry, USER) && !has(above, ALL_KERNEL_ONLY);
            out->writable =
                (!has(entry, READ_ONLY) || has(entry, MAY_GET_DIRTY)) && !has(above, ALL_READ_ONLY);
            out->executable = out->user
                                  ? !has(entry, USER_NEVER_RUNS) && !has(above, ALL_USER_NEVER_RUNS)
                                  : !has(entry, KERNEL_NEVER_RUNS) && !has(above, ALL_KERNEL_NEVER_RUNS);
            return true;
        }
        if (!vp_arm64_is_table(level, entry))
            return false;
        above |= entry;
        table = vp_arm64_frame(paging, entry);
    }
}

#define FORMAT(size)                                                                                         \
    {                                                                                                        \
        8, VP_ABI_ARM64, VP_ARM64_ROOT_MASK, 0, walk, size, .kernel_root_bits = (size)-1                     \
    }
const struct vp_paging_format vp_paging_arm64[VP_ARM64_GRANULES] = {
    [VP_ARM64_4K] = FORMAT(4 << 10),        [VP_ARM64_16K] = FORMAT(16 << 10),
    [VP_ARM64_64K] = FORMAT(64 << 10),      [VP_ARM64_4K_LPA2] = FORMAT(4 << 10),
    [VP_ARM64_16K_LPA2] = FORMAT(16 << 10),
};
_Static_assert(VP_PAGING_END == VP_PAGING_ARM64 + VP_ARM64_GRANULES * VP_ARM64_WIDTHS &&
                   (int)VP_ARM64_WIDTHS == (int)VP_PAGING_WIDTHS,
               "each has a number");
