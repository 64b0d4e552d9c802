/* Linux leaves a page of text for those who read its crash dumps, which says where its page tables are. That
 * page is not trusted, and may be of an earlier boot: the tables must map themselves as it says. */
#include "base/clock.h"
#include "base/text.h"
#include "guest/arm64/paging.h"
#include "guest/linux/derive/vmcoreinfo.h"
#include "guest/space.h"
#include "source/qemu/arm64/monitor.h"

static const char heading[] = "OSRELEASE=";

static bool maps_itself(const struct vp_guest_memory *memory, const struct vp_kernel_tables *tables,
                        uint64_t address, uint64_t physical)
{
    struct vp_ram ram;
    struct vp_translation page;
    vp_ram_start(&ram, memory, VP_ARM64_MOST_LEVELS);
    return vp_space_translate(&(struct vp_space){&ram, tables->root, tables->paging}, address, &page) &&
           page.physical == physical;
}

static bool take_note(const struct vp_guest_memory *memory, const char *text, struct vp_kernel_tables *out)
{
    uint64_t table, offset, page, most_bits, unused_bits;
    if (!vp_vmcoreinfo_number(text, "SYMBOL(swapper_pg_dir)", &table) ||
        !vp_vmcoreinfo_number(text, "NUMBER(kimage_voffset)", &offset) ||
        !vp_vmcoreinfo_number(text, "PAGESIZE", &page) ||
        !vp_vmcoreinfo_number(text, "NUMBER(VA_BITS)", &most_bits))
        return false;
    uint64_t bits =
        vp_vmcoreinfo_number(text, "NUMBER(TCR_EL1_T1SZ)", &unused_bits) ? 64 - unused_bits : most_bits;
    unsigned granule = page == 64 * VP_KIB ? VP_ARM64_64K : page == 16 * VP_KIB ? VP_ARM64_16K : VP_ARM64_4K;
    granule += granule != VP_ARM64_64K && bits > 48 ? VP_ARM64_4K_LPA2 : 0;
    /* On a CPU with fewer bits than such a kernel was built for, only the end of its top table is in use. */
    uint64_t skipped = granule == VP_ARM64_64K && most_bits == 52 && bits == 48 ? (1024 - 64) * 8 : 0;
    *out = (struct vp_kernel_tables){(table - offset + skipped) | VP_ARM64_UPPER,
                                     vp_arm64_paging((enum vp_arm64_granule)granule, (unsigned)bits)};
    return maps_itself(memory, out, table, table - offset);
}

static bool try_page(const struct vp_guest_memory *memory, uint64_t address, struct vp_kernel_tables *out)
{
    char text[VP_PAGE + 1];
    text[VP_PAGE] = 0;
    return memory->read(memory->context, address, text, sizeof heading - 1) &&
           memcmp(text, heading, sizeof heading - 1) == 0 &&
           memory->read(memory->context, address, text, VP_PAGE) && take_note(memory, text, out);
}

/* The page is handed out early, from near the start of a zone. Those start at whole GiBs, so the first pages
 * of every GiB come first. */
bool vp_qemu_arm64_find_tables(const struct vp_guest_memory *memory, const struct vp_ram_map *ram,
                               uint64_t deadline, struct vp_kernel_tables *out)
{
    const uint64_t gib = UINT64_C(1) << 30, piece = VP_MIB;
    for (uint64_t depth = 0; depth < gib; depth += piece) {
        for (const struct vp_ram_region *region = ram->regions; region < ram->regions + ram->count;
             region++) {
            for (uint64_t start = depth; start < region->size; start += gib) {
                if (vp_now() > deadline)
                    return false;
                for (uint64_t at = start; at < VP_MIN(start + piece, region->size); at += VP_PAGE)
                    if (try_page(memory, region->start + at, out))
                        return true;
            }
        }
    }
    return false;
}
