#include "source/kvm/guests.h"

#include "guest/arm64/paging.h"

#define GIB (UINT64_C(1) << 30)
#define FIRST_HOLE UINT64_C(0xfc000000) /* cloud-hypervisor's, up to 4 GiB. Other VMMs have none */

static bool parse_note(const char *text, struct vp_kernel_note *out)
{
    uint64_t offset, page, bits, unused_bits;
    if (!vp_kernel_note_field(text, "\nSYMBOL(swapper_pg_dir)=", 16, &out->table) ||
        !vp_kernel_note_field(text, "\nNUMBER(kimage_voffset)=", 16, &offset) ||
        !vp_kernel_note_field(text, "\nPAGESIZE=", 10, &page) ||
        !vp_kernel_note_field(text, "\nNUMBER(VA_BITS)=", 10, &bits) ||
        (page != 4 * VP_KIB && page != 16 * VP_KIB && page != 64 * VP_KIB))
        return false;
    if (!vp_kernel_note_field(text, "\nSYMBOL(mem_section)=", 16, &out->sections))
        out->sections = 0;
    unsigned granule = page == 4 * VP_KIB ? VP_ARM64_4K : page == 16 * VP_KIB ? VP_ARM64_16K : VP_ARM64_64K;
    /* A kernel for 52 bits makes do with fewer. With the largest pages its top table stays as it is. */
    if (granule != VP_ARM64_64K && vp_kernel_note_field(text, "\nNUMBER(TCR_EL1_T1SZ)=", 16, &unused_bits))
        bits = 64 - unused_bits;
    granule += granule != VP_ARM64_64K && bits > 48 ? VP_ARM64_4K_LPA2 : 0;
    uint64_t physical = out->table - offset;
    out->root = physical | VP_ARM64_UPPER;
    out->paging = vp_arm64_paging((enum vp_arm64_granule)granule, (unsigned)bits);
    return bits >= VP_ARM64_LEAST_BITS && bits <= VP_ARM64_MOST_BITS && out->table >> 63 &&
           physical % page == 0 && physical <= VP_ARM64_ROOT_MASK;
}

/* Modules and generated code lie anywhere among it. */
static bool may_be_kernel_code(uint64_t address)
{
    return address >> 48 == 0xffff;
}

static bool is_user_code(uint64_t pc, bool perf_says_so)
{
    (void)pc;
    return perf_says_so;
}

/* QEMU and cloud-hypervisor start RAM at 1 GiB; Firecracker, crosvm and kvmtool at 2. */
static void add_layouts(const vp_kvm_mappings *mappings, size_t index, struct vp_ram_region part,
                        vp_kvm_layouts *out)
{
    (void)mappings;
    (void)index;
    for (part.start = GIB; part.start <= 2 * GIB; part.start += GIB)
        vp_vec_push(out, (struct vp_kvm_layout){.low = part});
}

static uint64_t sure_low_ram(const struct vp_kvm_layout *layout, uint64_t known)
{
    return known < FIRST_HOLE ? VP_MIN(layout->low.size, FIRST_HOLE - layout->low.start) : layout->low.size;
}

const struct vp_kvm_guests vp_kvm_arm64_guests = {parse_note, may_be_kernel_code, is_user_code, add_layouts,
                                                  sure_low_ram};
