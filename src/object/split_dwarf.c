#include "object/split_dwarf.h"

#include "base/cursor.h"
#include "object/packed.h"

enum { INFO, ABBREVIATIONS, LINES, RANGES, STRING_OFFSETS, STRINGS, INDEX };
enum {
    MAX_SECTION = INT32_MAX,
    MAX_UNIT = 256 << 20,
    MAX_COLUMNS = 16,
    MAX_PROBES = 4096,
    LONGEST_STRING = 1 << 20
};

/* Functions and their inlined calls need no others. `column` is the section's number in an index. */
static const struct {
    const char *name;
    uint32_t column;
} kinds[VP_SPLIT_SECTIONS] = {{".debug_info.dwo", 1},        {".debug_abbrev.dwo", 3},
                              {".debug_line.dwo", 4},        {".debug_rnglists.dwo", 8},
                              {".debug_str_offsets.dwo", 6}, {".debug_str.dwo", 0},
                              {".debug_cu_index", 0}};

bool vp_split_file_open(struct vp_split_file *file, struct vp_bytes bytes)
{
    if (!vp_elf_open(&file->elf, bytes) || vp_elf_holds_bomb(&file->elf))
        return false;
    for (size_t i = 0; i < VP_SPLIT_SECTIONS; i++) {
        const struct vp_elf_section *section = vp_debug_section(&file->elf, kinds[i].name);
        /* With -fdebug-types-section, each type has a section of this name before the unit's. */
        for (size_t n = 0; section && i == INFO && n < file->elf.sections.count; n++)
            section = strcmp(file->elf.sections.at[n].name, section->name) == 0 ? &file->elf.sections.at[n]
                                                                                : section;
        size_t size = 0;
        struct vp_split_section *own = &file->sections[i];
        if (section && vp_section_is_packed(section) &&
            !(own->expanded = vp_section_contents(&file->elf.bytes, section, MAX_SECTION, &size)))
            return false;
        own->start = section ? section->offset : 0;
        own->size = section && !own->expanded ? section->size : size;
    }
    return file->sections[INFO].size > 0;
}

void vp_split_file_close(struct vp_split_file *file)
{
    for (size_t i = 0; i < VP_SPLIT_SECTIONS; i++)
        free(file->sections[i].expanded);
    vp_elf_close(&file->elf);
    *file = (struct vp_split_file){0};
}

static bool read_section(const struct vp_split_file *file, unsigned kind, uint64_t offset, void *out,
                         size_t count)
{
    const struct vp_split_section *section = &file->sections[kind];
    if (offset > section->size || count > section->size - offset)
        return false;
    return section->expanded
               ? memcpy(out, section->expanded + offset, count) != NULL
               : count == 0 || vp_bytes_read(&file->elf.bytes, section->start + offset, out, count);
}

/* 0 if it cannot be read. */
static uint64_t in_index(const struct vp_split_file *file, uint64_t offset, size_t width)
{
    uint64_t value = 0;
    return read_section(file, INDEX, offset, &value, width) ? value : 0;
}

struct part {
    uint64_t offset, size;
};

/* A header, a hash table of ids, their rows, the sections of the columns, and rows of offsets and of sizes.
 */
static bool find_parts(const struct vp_split_file *file, uint64_t id, struct part parts[STRINGS])
{
    enum { HEADER = 16 };
    uint64_t version = in_index(file, 0, 2), columns = in_index(file, 4, 4), units = in_index(file, 8, 4),
             slots = in_index(file, 12, 4);
    uint64_t row = 0, mask = slots - 1, slot = id & mask, headings = HEADER + slots * 12;
    if ((version != 2 && version != 5) || columns > MAX_COLUMNS || slots == 0)
        return false;
    for (unsigned probes = 0; probes < MAX_PROBES; probes++, slot = (slot + ((id >> 32 & mask) | 1)) & mask)
        if (!(row = in_index(file, HEADER + slots * 8 + slot * 4, 4)) ||
            in_index(file, HEADER + slot * 8, 8) == id)
            break;
    if (row == 0 || row > units || in_index(file, HEADER + slot * 8, 8) != id)
        return false;
    for (uint64_t column = 0; column < columns; column++)
        for (unsigned kind = 0; kind < STRINGS; kind++)
            if (in_index(file, headings + column * 4, 4) == kinds[kind].column &&
                (kind != RANGES || version == 5))
                parts[kind] =
                    (struct part){in_index(file, headings + (row * columns + column) * 4, 4),
                                  in_index(file, headings + ((units + row) * columns + column) * 4, 4)};
    return true;
}

static bool copy_part(const struct vp_split_file *file, unsigned kind, struct part part,
                      struct vp_buffer *out)
{
    if (part.size > VP_MIN(file->sections[kind].size, (uint64_t)MAX_UNIT) ||
        part.size > file->elf.bytes.size * VP_SECTION_RATIO + VP_SECTION_ALLOWANCE)
        return false;
    bool copied =
        read_section(file, kind, part.offset, vp_buffer_room(out, (size_t)part.size), (size_t)part.size);
    out->count += copied ? (size_t)part.size : 0;
    return copied;
}

static bool copy_string(const struct vp_split_file *file, uint64_t offset, struct vp_buffer *out)
{
    enum { PIECE = 256 };
    uint64_t size = file->sections[STRINGS].size;
    for (uint64_t at = offset; at < size && at - offset < LONGEST_STRING && out->count < MAX_UNIT;
         at += PIECE) {
        size_t first = out->count;
        if (!copy_part(file, STRINGS, (struct part){at, VP_MIN(size - at, (uint64_t)PIECE)}, out))
            break;
        const uint8_t *end = memchr(out->at + first, 0, out->count - first);
        if (end) {
            out->count = (size_t)(end + 1 - out->at);
            return true;
        }
    }
    return false;
}

/* All units of a package share its strings, which may be most of it. From DWARF 5 on, their offsets have a
 * header.
 */
static bool copy_own_strings(const struct vp_split_file *file, struct vp_buffer contents[INDEX])
{
    struct vp_buffer *offsets = &contents[STRING_OFFSETS], *strings = &contents[STRINGS];
    struct vp_cursor unit = vp_cursor_on(contents[INFO].at, contents[INFO].count);
    size_t width = vp_cursor_at(unit, 0, 4) == UINT32_MAX ? 8 : 4;
    size_t header = vp_cursor_at(unit, width == 8 ? 12 : 4, 2) >= 5 ? 2 * width : 0;
    for (size_t at = header; at + width <= offsets->count; at += width) {
        uint64_t own = strings->count;
        if (own / 4 > file->sections[STRINGS].size + VP_MIB ||
            !copy_string(file, vp_load(offsets->at + at, width), strings))
            return false;
        memcpy(offsets->at + at, &own, width);
    }
    return true;
}

/* The units themselves say how wide their addresses are, so a 64-bit file serves for all. */
static void put_elf(const struct vp_buffer contents[INDEX], struct vp_buffer *out)
{
    Elf64_Shdr headers[INDEX + 2] = {{0}};
    Elf64_Ehdr header = {{ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
                         ET_REL,
                         .e_version = EV_CURRENT,
                         .e_shoff = sizeof header,
                         .e_ehsize = sizeof header,
                         .e_shentsize = sizeof *headers,
                         .e_shnum = VP_COUNT(headers),
                         .e_shstrndx = INDEX + 1};
    VP_SCOPED(vp_buffer_free) struct vp_buffer names = {0};
    vp_buffer_string(&names, "");
    vp_buffer_put(out, &header, sizeof header);
    vp_buffer_put(out, headers, sizeof headers);
    for (size_t i = 0; i <= INDEX; i++) {
        const struct vp_buffer *content = i < INDEX ? &contents[i] : &names;
        headers[i + 1] = (Elf64_Shdr){(Elf64_Word)names.count, i < INDEX ? SHT_PROGBITS : SHT_STRTAB,
                                      .sh_offset = out->count, .sh_addralign = 1};
        vp_buffer_string(&names, i < INDEX ? kinds[i].name : ".shstrtab");
        headers[i + 1].sh_size = content->count;
        vp_buffer_put(out, content->at, content->count);
    }
    memcpy(out->at + sizeof header, headers, sizeof headers);
}

bool vp_split_file_extract(const struct vp_split_file *file, uint64_t id, struct vp_buffer *out)
{
    bool is_package = file->sections[INDEX].size > 0;
    struct part parts[INDEX] = {{0}};
    struct vp_buffer contents[INDEX] = {{0}};
    bool ok = !is_package || find_parts(file, id, parts);
    for (unsigned kind = 0; ok && kind < INDEX; kind++)
        ok = copy_part(file, kind, is_package ? parts[kind] : (struct part){0, file->sections[kind].size},
                       &contents[kind]);
    ok = ok && (!is_package || copy_own_strings(file, contents));
    if (ok)
        put_elf(contents, out);
    for (unsigned kind = 0; kind < INDEX; kind++)
        vp_buffer_free(&contents[kind]);
    return ok;
}
