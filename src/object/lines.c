#include "object/lines.h"

#include <dwarf.h>

#include "base/file.h"
#include "object/elf.h"
#include "object/linked_dwarf.h"
#include "object/packed.h"

enum { MAX_COPIES = 16, MAX_RANGES = 1 << 22 };

struct unit_range {
    uint64_t start, end;
    Dwarf_Off unit;
};

struct function_range {
    uint64_t start, end;
    Dwarf_Die die;
};

struct vp_lines {
    struct vp_elf layout; /* only its segments are used; its file is closed */
    bool has_layout;
    struct vp_found file, alt_file;
    struct vp_dwarf_file own, alt;
    struct vp_search search;
    struct vp_split_units split;
    VP_VEC(struct unit_range) ranges;
    const Dwarf_CU *indexed;
    VP_VEC(struct function_range) functions;
};

static bool open_dwarf(const struct vp_lines *lines, struct vp_dwarf_file *file, int fd)
{
    struct vp_err why;
    if (vp_dwarf_file_open(file, fd, &why))
        return true;
    vp_search_complain(&lines->search, "DWARF of %s cannot be read: %s", lines->split.image->path, why.cause);
    return false;
}

/* Without it there are still lines, but some inlined functions have no names. */
static void open_alt_file(struct vp_lines *lines)
{
    lines->alt_file = vp_find_alt_file(lines->file, &lines->search);
    if (lines->alt_file.fd >= 0 && open_dwarf(lines, &lines->alt, lines->alt_file.fd))
        dwarf_setalt(lines->own.dwarf, lines->alt.dwarf);
}

static void take_copy(struct vp_lines *lines, struct vp_found found)
{
    int fd = found.fd;
    struct vp_elf elf = {0};
    bool usable = vp_elf_open_fd(&elf, fd);
    if (usable && !lines->own.dwarf && vp_debug_section(&elf, ".debug_line") &&
        open_dwarf(lines, &lines->own, fd))
        lines->file = lines->split.file = (struct vp_found){vp_fd_move(&fd), found.from_guest};
    if (usable && !lines->has_layout && vp_elf_holds_code(&elf)) {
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
    vp_catch_unchecked_allocations();
    for (Dwarf_CU *at = NULL; dwarf_get_units(lines->own.dwarf, at, &at, NULL, NULL, &unit, NULL) == 0;) {
        Dwarf_Addr base, start, end;
        ptrdiff_t next = 0;
        while (unit.addr && lines->ranges.count < MAX_RANGES &&
               (next = dwarf_ranges(&unit, next, &base, &start, &end)) > 0)
            if (start > 0 && start < end) /* the linker leaves discarded code at 0 */
                vp_vec_push(&lines->ranges, (struct unit_range){start, end, dwarf_dieoffset(&unit)});
    }
    vp_end_if_out_of_memory();
    vp_vec_sort(&lines->ranges, vp_compare_leading_key);
}

struct vp_lines *vp_lines_open(const struct vp_image *image, const struct vp_search *search)
{
    struct vp_lines *lines = vp_new(struct vp_lines);
    lines->file.fd = lines->alt_file.fd = -1;
    lines->search = *search;
    lines->split = (struct vp_split_units){image, &lines->search, .dwarf = &lines->own};
    for (unsigned attempt = 0; attempt < MAX_COPIES; attempt++) {
        struct vp_found found = vp_search_find(search, image, attempt);
        if (found.fd < 0)
            break;
        take_copy(lines, found);
        if (lines->own.dwarf && lines->has_layout) {
            open_alt_file(lines);
            index_units(lines);
            return lines;
        }
    }
    vp_lines_free(lines);
    return NULL;
}

bool vp_lines_are_from_guest(const struct vp_lines *lines)
{
    return lines && (lines->file.from_guest || lines->alt_file.from_guest);
}

static bool find_unit(struct vp_lines *lines, uint64_t offset, uint64_t *address, Dwarf_Die *unit)
{
    size_t after =
        vp_elf_address_of(&lines->layout, offset, address) ? vp_vec_upper_bound(&lines->ranges, *address) : 0;
    return after > 0 && *address < lines->ranges.at[after - 1].end &&
           dwarf_offdie(lines->own.dwarf, lines->ranges.at[after - 1].unit, unit);
}

bool vp_lines_find(struct vp_lines *lines, uint64_t offset, struct vp_line *out)
{
    uint64_t address;
    Dwarf_Die unit;
    if (!find_unit(lines, offset, &address, &unit))
        return false;
    vp_catch_unchecked_allocations();
    Dwarf_Line *line = dwarf_getsrc_die(&unit, address);
    vp_end_if_out_of_memory();
    out->file = line ? dwarf_linesrc(line, NULL, NULL) : NULL;
    Dwarf_Attribute folder;
    out->folder = dwarf_formstring(dwarf_attr(&unit, DW_AT_comp_dir, &folder));
    return out->file && dwarf_lineno(line, &out->number) == 0 && out->number > 0;
}

static int index_function(Dwarf_Die *function, void *context)
{
    struct vp_lines *lines = context;
    Dwarf_Addr base, start, end;
    for (ptrdiff_t next = 0; lines->functions.count < MAX_RANGES &&
                             (next = dwarf_ranges(function, next, &base, &start, &end)) > 0;)
        if (start > 0)
            vp_vec_push(&lines->functions, (struct function_range){start, end, *function});
    return DWARF_CB_OK;
}

/* One unit's functions are indexed at a time, so ask in the order of addresses. */
static bool find_function(struct vp_lines *lines, Dwarf_Die *unit, uint64_t address, Dwarf_Die *out)
{
    if (lines->indexed != unit->cu) {
        Dwarf_Die functions = vp_dwarf_split_unit(&lines->split, unit);
        lines->indexed = unit->cu;
        lines->functions.count = 0;
        dwarf_getfuncs(&functions, index_function, lines, 0);
        if (errno == ENOMEM)
            vp_out_of_memory();
        vp_vec_sort(&lines->functions, vp_compare_leading_key);
    }
    size_t after = vp_vec_upper_bound(&lines->functions, address);
    if (after == 0 || address >= lines->functions.at[after - 1].end)
        return false;
    *out = lines->functions.at[after - 1].die;
    return true;
}

static struct vp_inlined describe_call(Dwarf_Die *unit, Dwarf_Die *call)
{
    Dwarf_Attribute attribute;
    Dwarf_Word file = 0, line = 0;
    Dwarf_Files *files;
    const char *name = dwarf_formstring(dwarf_attr_integrate(call, DW_AT_linkage_name, &attribute));
    struct vp_inlined inlined = {.name = name ? name : dwarf_diename(call)};
    if (dwarf_formudata(dwarf_attr(call, DW_AT_call_file, &attribute), &file) == 0 &&
        dwarf_formudata(dwarf_attr(call, DW_AT_call_line, &attribute), &line) == 0 &&
        dwarf_getsrcfiles(unit, &files, NULL) == 0)
        inlined.call = (struct vp_line){dwarf_filesrc(files, (size_t)file, NULL, NULL), (int)line, NULL};
    return inlined;
}

size_t vp_lines_inlined(struct vp_lines *lines, uint64_t offset, struct vp_inlined out[VP_MAX_INLINED])
{
    uint64_t address;
    Dwarf_Die unit, scope;
    size_t count = 0;
    vp_catch_unchecked_allocations();
    bool more = find_unit(lines, offset, &address, &unit) && find_function(lines, &unit, address, &scope) &&
                dwarf_child(&scope, &scope) == 0;
    for (size_t step = 0; more && count < VP_MAX_INLINED && step < MAX_RANGES; step++) {
        int tag = dwarf_tag(&scope);
        bool inside = (tag == DW_TAG_inlined_subroutine || tag == DW_TAG_lexical_block) &&
                      dwarf_haspc(&scope, address) > 0;
        if (inside && tag == DW_TAG_inlined_subroutine) {
            memmove(out + 1, out, count * sizeof *out);
            out[0] = describe_call(&unit, &scope);
            if (!out[0].name) {
                out[0].name = "[inlined]";
                vp_search_complain(&lines->search,
                                   "some inlined functions of %s have no name: a file that its DWARF refers "
                                   "to may be missing; give --symbols DIR",
                                   lines->split.image->path);
            }
            count++;
        }
        more = (inside ? dwarf_child(&scope, &scope) : dwarf_siblingof(&scope, &scope)) == 0;
    }
    vp_end_if_out_of_memory();
    return count;
}

void vp_lines_free(struct vp_lines *lines)
{
    if (!lines)
        return;
    vp_split_units_free(&lines->split);
    vp_dwarf_file_close(&lines->own);
    vp_dwarf_file_close(&lines->alt);
    vp_fd_drop(&lines->file.fd);
    vp_fd_drop(&lines->alt_file.fd);
    vp_elf_close(&lines->layout);
    vp_vec_free(&lines->ranges);
    vp_vec_free(&lines->functions);
    free(lines);
}
