#include "source/kvm/guests.h"

#include "guest/ram.h"

#define KERNEL_MAP UINT64_C(0xffffffff80000000)
#define MODULES UINT64_C(0xffffffffc0000000)
#define MIB UINT64_C(0x100000)
#define HIGH_RAM (4096 * MIB)
#define STEP VP_KVM_LEAST_RAM

static bool parse_note(const char *text, struct vp_kernel_note *out)
{
    uint64_t base, five_levels;
    if (!vp_kernel_note_field(text, "\nSYMBOL(swapper_pg_dir)=", 16, &out->table) ||
        !vp_kernel_note_field(text, "\nNUMBER(phys_base)=", 10, &base) || out->table < KERNEL_MAP)
        return false;
    if (!vp_kernel_note_field(text, "\nSYMBOL(mem_section)=", 16, &out->sections))
        out->sections = 0;
    out->root = out->table - KERNEL_MAP + base;
    out->paging = vp_kernel_note_field(text, "\nNUMBER(pgtable_l5_enabled)=", 10, &five_levels) && five_levels
                      ? VP_PAGING_5_LEVEL
                      : VP_PAGING_4_LEVEL;
    return out->root != 0 && out->root % VP_PAGE == 0;
}

static bool may_be_kernel_code(uint64_t address)
{
    return address >= KERNEL_MAP && address < MODULES;
}

/* Perf's word on the privilege level may be stale, so the address tells where it can. */
static bool is_user_code(uint64_t pc, bool perf_says_so)
{
    return pc > UINT32_MAX ? (int64_t)pc >= 0 : perf_says_so || pc < (1u << 30);
}

/* RAM starts at 0, and goes on at 4 GiB. */
static void add(vp_kvm_layouts *out, uint64_t low_size, uint64_t low_at, uint64_t high_size, uint64_t high_at)
{
    /* No VMM makes a hole below the first gigabyte. */
    uint64_t high_start = low_size < 1024 * MIB ? low_size : HIGH_RAM;
    if (low_size <= HIGH_RAM)
        vp_vec_push(out, (struct vp_kvm_layout){{0, low_size, low_at}, {high_start, high_size, high_at}});
}

static void add_layouts(const vp_kvm_mappings *mappings, size_t index, struct vp_ram_region part,
                        vp_kvm_layouts *out)
{
    uint64_t start = part.host_address, size = part.size;
    add(out, size, start, 0, 0);
    /* QEMU cuts one mapping in two. */
    for (uint64_t low = 1024 * MIB; low < VP_MIN(size, HIGH_RAM); low += STEP)
        add(out, low, start, size - low, start + low);
    /* Others map each part by itself. The second then lies below the first, and the two may show as one. */
    VP_EACH (other, mappings)
        if (other != &mappings->at[index])
            add(out, size, start, other->size, other->host_address);
    for (uint64_t low = STEP; low < VP_MIN(size, HIGH_RAM); low += STEP)
        add(out, low, start + size - low, size - low, start);
}

static uint64_t sure_low_ram(const struct vp_kvm_layout *layout, uint64_t known)
{
    uint64_t size = layout->low.size;
    return VP_MIN(size, size < 2816 * MIB ? size : VP_MAX(2048 * MIB, known + 64 * MIB));
}

const struct vp_kvm_guests vp_kvm_x86_guests = {parse_note, may_be_kernel_code, is_user_code, add_layouts,
                                                sure_low_ram};
