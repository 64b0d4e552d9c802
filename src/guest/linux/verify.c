#include "guest/linux/verify.h"

#include "base/file.h"
#include "base/text.h"

enum { SPREAD_PAGES = 256, END_PAGES = 8, MAX_BLANK_CHECKS = 1 << 14, BLANK_BYTES = 1024 };

struct vp_disk_stamp vp_stamp_of(const struct vp_file_identity *file)
{
    return (struct vp_disk_stamp){file->generation, file->size, file->seconds, file->nanoseconds};
}

static enum vp_likeness compare_page(const struct vp_kernel *kernel, const struct vp_file_identity *file,
                                     int copy, uint64_t offset)
{
    uint8_t ours[VP_PAGE], theirs[VP_PAGE];
    size_t count = (size_t)VP_MIN(file->size - offset, (uint64_t)VP_PAGE);
    if (!vp_file_read_cached(kernel, file->cache, offset, theirs, count))
        return VP_UNTOLD;
    if (vp_read_at(copy, offset, ours, count) && memcmp(ours, theirs, count) == 0)
        return VP_ALIKE;
    return vp_file_page_is_dirty(kernel, file->cache, offset) ? VP_ALIKE_BUT_DIRTY : VP_UNLIKE;
}

enum vp_likeness vp_compare_with_memory(const struct vp_kernel *kernel, const struct vp_file_identity *file,
                                        int copy)
{
    enum vp_likeness result = VP_UNTOLD;
    uint64_t pages = (file->size + VP_PAGE - 1) / VP_PAGE, stride = pages / SPREAD_PAGES + 1;
    for (uint64_t page = 0; page < pages && result != VP_UNLIKE;) {
        enum vp_likeness own = compare_page(kernel, file, copy, page * VP_PAGE);
        result = own == VP_UNLIKE ? own : VP_MAX(result, own);
        page = page < END_PAGES || page + END_PAGES >= pages ? page + 1
                                                             : VP_MIN(page + stride, pages - END_PAGES);
    }
    struct vp_file_identity now = vp_file_identify(kernel, file->cache);
    return vp_is_same_inode(&now, file) ? result : VP_UNTOLD;
}

static bool is_blank(const struct vp_elf *elf, uint64_t offset)
{
    static const uint8_t zeros[BLANK_BYTES];
    uint8_t bytes[BLANK_BYTES];
    return !vp_bytes_read(&elf->bytes, offset, bytes, sizeof bytes) ||
           memcmp(bytes, zeros, sizeof bytes) == 0;
}

bool vp_elf_is_filled(const struct vp_elf *elf)
{
    unsigned checks = 0;
    bool has_types = elf->sections.count == 0;
    VP_EACH (section, &elf->sections) {
        has_types |= section->type != SHT_NULL;
        bool is_table = section->type == SHT_SYMTAB || section->type == SHT_DYNSYM ||
                        section->type == SHT_STRTAB ||
                        (section->type != SHT_NOBITS && vp_starts_with(section->name, ".eh_frame"));
        for (uint64_t at = 0; is_table && at + VP_PAGE <= section->size && checks++ < MAX_BLANK_CHECKS;
             at += VP_PAGE)
            if (is_blank(elf, section->offset + at))
                return false;
    }
    return has_types && !elf->sections_unreadable;
}
