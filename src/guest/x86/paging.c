#include "guest/x86/paging.h"

#include "guest/space.h"

static bool leads_to_table(uint64_t entry)
{
    return (entry & (VP_X86_PRESENT | VP_X86_LARGE)) == VP_X86_PRESENT;
}

static bool walk(const struct vp_space *space, uint64_t address, struct vp_translation *out, bool *large)
{
    uint32_t paging = space->paging;
    if (!vp_x86_is_canonical(paging, address))
        return false;
    uint64_t table = vp_space_table(space);
    for (unsigned level = vp_x86_levels(paging) - 1;; level--) {
        uint64_t size = UINT64_C(1) << vp_x86_shift(paging, level);
        uint64_t entry = vp_space_entry(space, vp_x86_entry_at(paging, level, table, address),
                                        vp_x86_entry_bytes(paging), level >= 2 ? leads_to_table : NULL);
        out->span = size - address % size;
        out->vacant = entry == 0 && space->ram->allowance > 0;
        if (!(entry & VP_X86_PRESENT))
            return false;
        if (paging != VP_PAGING_PAE || level != 2) { /* PAE's top entries hold no rights */
            out->user &= (entry & VP_X86_USER) != 0;
            out->writable &= (entry & VP_X86_WRITABLE) != 0;
            out->executable &= !(entry & VP_X86_NO_EXECUTE);
        }
        if (vp_x86_is_page(paging, level, entry)) {
            *large = level > 0;
            out->physical = vp_x86_physical(paging, level, entry, address);
            return true;
        }
        table = entry & VP_X86_FRAME;
    }
}

const struct vp_paging_format vp_paging_32 = {4, VP_ABI_I386, 0xfffff000, VP_PAGE, walk, VP_PAGE, 0};
const struct vp_paging_format vp_paging_pae = {4, VP_ABI_I386, VP_X86_PAE_ROOT, VP_PAGE, walk, VP_PAGE, 0};
const struct vp_paging_format vp_paging_4_level = {8, VP_ABI_X86_64, VP_X86_FRAME, VP_PAGE, walk, VP_PAGE, 0};
const struct vp_paging_format vp_paging_5_level = {8, VP_ABI_X86_64, VP_X86_FRAME, VP_PAGE, walk, VP_PAGE, 0};
