#include "object/dwarf_file.h"

#include <gelf.h>

#include "base/text.h"
#include "object/packed.h"

enum { MAX_SECTION = INT32_MAX, SPARE_BYTES = 64 };

static void replace(Elf_Data *data, struct vp_expanded with)
{
    if (data)
        *data = (Elf_Data){with.bytes, ELF_T_BYTE, EV_CURRENT, with.size, .d_align = 1};
}

static bool prepare_section(struct vp_dwarf_file *file, const struct vp_elf *ours, size_t number,
                            struct vp_err *err)
{
    const struct vp_elf_section *section = &ours->sections.at[number];
    Elf_Scn *theirs = elf_getscn(file->elf, number);
    GElf_Shdr header;
    if (!theirs || !gelf_getshdr(theirs, &header))
        return vp_fail(err, VP_E_CORRUPT, NULL, "%s", elf_errmsg(-1));
    /* Without these links, of which libdw knows several spellings, it looks for no other file. */
    if (strstr(section->name, "debugaltlink") || strstr(section->name, "debug_sup")) {
        header.sh_type = SHT_NOBITS;
    } else if ((section->flags & SHF_COMPRESSED) && section->type != SHT_NOBITS &&
               (vp_starts_with(section->name, ".debug_") || strcmp(section->name, ".shstrtab") == 0)) {
        struct vp_expanded expanded = {0};
        if (!(expanded.bytes = vp_section_contents(&ours->bytes, section, MAX_SECTION, &expanded.size)))
            return vp_fail(err, VP_E_CORRUPT, NULL,
                           "%.40s is damaged, too large, or compressed by neither zlib nor zstd",
                           section->name);
        expanded.bytes = vp_realloc(expanded.bytes, expanded.size + SPARE_BYTES, 1);
        memset(expanded.bytes + expanded.size, 0, SPARE_BYTES);
        vp_vec_push(&file->expanded, expanded);
        replace(elf_getdata(theirs, NULL), expanded);
        replace(elf_rawdata(theirs, NULL), expanded);
        header.sh_size = expanded.size;
        header.sh_flags &= ~(GElf_Xword)SHF_COMPRESSED;
    } else {
        return true;
    }
    return gelf_update_shdr(theirs, &header) || vp_fail(err, VP_E_CORRUPT, NULL, "%s", elf_errmsg(-1));
}

static bool open_with_libdw(struct vp_dwarf_file *file, const struct vp_elf *ours, int fd, struct vp_err *err)
{
    /* Given a descriptor, libdw would look up its path, which a sandbox does not allow. */
    file->elf = elf_begin(fd, ELF_C_READ_MMAP_PRIVATE, NULL);
    if (!file->elf || elf_cntl(file->elf, ELF_C_FDREAD) != 0)
        return vp_fail(err, VP_E_CORRUPT, NULL, "%s", elf_errmsg(-1));
    for (size_t i = 1; i < ours->sections.count; i++)
        if (!prepare_section(file, ours, i, err))
            return false;
    vp_catch_unchecked_allocations();
    file->dwarf = dwarf_begin_elf(file->elf, DWARF_C_READ, NULL);
    return file->dwarf || vp_fail(err, VP_E_CORRUPT, NULL, "%s", dwarf_errmsg(-1));
}

bool vp_dwarf_file_open(struct vp_dwarf_file *file, int fd, struct vp_err *err)
{
    VP_SCOPED(vp_elf_close) struct vp_elf ours = {0};
    if (!vp_elf_open_fd(&ours, fd) || !ours.section_names)
        return vp_fail(err, VP_E_CORRUPT, NULL, "its headers are damaged");
    if (vp_elf_holds_bomb(&ours))
        return vp_fail(err, VP_E_CORRUPT, NULL, "it would expand to over 100 times its size");
    elf_version(EV_CURRENT);
    vp_catch_unchecked_allocations();
    bool opened = open_with_libdw(file, &ours, fd, err);
    vp_end_if_out_of_memory();
    if (opened)
        dwarf_new_oom_handler(file->dwarf, vp_out_of_memory);
    else
        vp_dwarf_file_close(file);
    return opened;
}

static bool is_within(const char *text, size_t count, const void *start, size_t size)
{
    return count <= size && (uintptr_t)text - (uintptr_t)start <= size - count;
}

bool vp_dwarf_file_has_room(const struct vp_dwarf_file *file, const char *text, size_t count)
{
    size_t size = 0;
    const char *mapped = elf_rawfile(file->elf, &size);
    bool has_room = mapped && is_within(text, count, mapped, size);
    VP_EACH (expanded, &file->expanded)
        has_room |= is_within(text, count, expanded->bytes, expanded->size + SPARE_BYTES);
    return has_room;
}

void vp_dwarf_file_close(struct vp_dwarf_file *file)
{
    dwarf_end(file->dwarf);
    elf_end(file->elf);
    VP_EACH (expanded, &file->expanded)
        free(expanded->bytes);
    free(file->expanded.at);
    *file = (struct vp_dwarf_file){0};
}
