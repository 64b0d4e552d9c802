#include "object/lines.h"

#include <elfutils/libdw.h>

#include "base/file.h"
#include "object/elf.h"

enum { MAX_COPIES = 16, MAX_RANGES = 1 << 22 };

struct unit_range {
    uint64_t start, end;
    Dwarf_Off unit;
};

struct vp_lines {
    struct vp_elf layout; /* only its segments are used; its file is closed */
    bool has_layout;
    int dwarf_fd;
    Dwarf *dwarf;
    VP_VEC(struct unit_range) ranges;
};

/* A separate debug file has the section headers of the code, but its offsets mean nothing. */
static bool holds_code(const struct vp_elf *elf)
{
    VP_EACH (section, &elf->sections)
        if (section->flags & SHF_EXECINSTR)
            return section->type != SHT_NOBITS;
    return true;
}

static void take_copy(struct vp_lines *lines, int fd)
{
    struct stat status;
    struct vp_elf elf = {0};
    bool usable = fstat(fd, &status) == 0 && vp_elf_open(&elf, vp_bytes_of_fd(fd, (uint64_t)status.st_size));
    if (usable && !lines->dwarf &&
        (vp_elf_section(&elf, ".debug_line") || vp_elf_section(&elf, ".zdebug_line"))) {
        lines->dwarf = dwarf_begin(fd, DWARF_C_READ);
        if (lines->dwarf)
            lines->dwarf_fd = vp_fd_move(&fd);
    }
    if (usable && !lines->has_layout && holds_code(&elf)) {
        lines->layout = elf;
        lines->has_layout = true;
    } else {
        vp_elf_close(&elf);
    }
    vp_fd_drop(&fd);
}

/* From the units themselves, for clang writes no .debug_aranges. */
static void index_units(struct vp_lines *lines)
{
    Dwarf_Die unit;
    for (Dwarf_CU *at = NULL; dwarf_get_units(lines->dwarf, at, &at, NULL, NULL, &unit, NULL) == 0;) {
        Dwarf_Addr base, start, end;
        ptrdiff_t next = 0;
        while (unit.addr && lines->ranges.count < MAX_RANGES &&
               (next = dwarf_ranges(&unit, next, &base, &start, &end)) > 0)
            if (start > 0 && start < end) /* the linker leaves discarded code at 0 */
                vp_vec_push(&lines->ranges, (struct unit_range){start, end, dwarf_dieoffset(&unit)});
    }
    vp_vec_sort(&lines->ranges, vp_compare_leading_key);
}

struct vp_lines *vp_lines_open(const struct vp_image *image, const struct vp_search *search)
{
    struct vp_lines *lines = vp_new(struct vp_lines);
    lines->dwarf_fd = -1;
    for (unsigned attempt = 0; attempt < MAX_COPIES; attempt++) {
        int fd = vp_search_open((void *)search, image, attempt);
        if (fd < 0)
            break;
        take_copy(lines, fd);
        if (lines->dwarf && lines->has_layout) {
            index_units(lines);
            return lines;
        }
    }
    vp_lines_free(lines);
    return NULL;
}

bool vp_lines_find(struct vp_lines *lines, uint64_t offset, struct vp_line *out)
{
    uint64_t address;
    if (!vp_elf_address_of(&lines->layout, offset, &address))
        return false;
    size_t after = vp_vec_upper_bound(&lines->ranges, address);
    Dwarf_Die unit;
    if (after == 0 || address >= lines->ranges.at[after - 1].end ||
        !dwarf_offdie(lines->dwarf, lines->ranges.at[after - 1].unit, &unit))
        return false;
    Dwarf_Line *line = dwarf_getsrc_die(&unit, address);
    out->file = line ? dwarf_linesrc(line, NULL, NULL) : NULL;
    return out->file && dwarf_lineno(line, &out->number) == 0 && out->number > 0;
}

void vp_lines_free(struct vp_lines *lines)
{
    if (!lines)
        return;
    if (lines->dwarf)
        dwarf_end(lines->dwarf);
    vp_fd_drop(&lines->dwarf_fd);
    vp_elf_close(&lines->layout);
    vp_vec_free(&lines->ranges);
    free(lines);
}
