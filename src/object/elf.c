#include "object/elf.h"

#include <sys/stat.h>
#include <zlib.h>

#include "base/cursor.h"
#include "unwind/arch.h"

enum { MAX_SEGMENTS = 4096, MAX_SECTIONS = 1 << 20, MAX_NAME_BYTES = 64 << 20, MAX_NOTE_BYTES = 1 << 16 };

struct table {
    uint64_t offset, count;
    size_t entry_size;
};

static struct vp_elf_segment parse_segment(struct vp_cursor c, unsigned word)
{
    struct vp_elf_segment segment = {.type = vp_cursor_u32(&c)};
    if (word == 8)
        segment.flags = vp_cursor_u32(&c);
    segment.offset = vp_cursor_le(&c, word);
    segment.address = vp_cursor_le(&c, word);
    segment.physical = vp_cursor_le(&c, word);
    segment.file_size = vp_cursor_le(&c, word);
    segment.memory_size = vp_cursor_le(&c, word);
    if (word == 4)
        segment.flags = vp_cursor_u32(&c);
    return segment;
}

static struct vp_elf_section parse_section(const uint8_t *bytes, size_t size, unsigned word, uint32_t *name)
{
    struct vp_cursor c = vp_cursor_on(bytes, size);
    *name = vp_cursor_u32(&c);
    struct vp_elf_section section = {.name = "", .type = vp_cursor_u32(&c), .word = word};
    section.flags = vp_cursor_le(&c, word);
    section.address = vp_cursor_le(&c, word);
    section.offset = vp_cursor_le(&c, word);
    section.size = vp_cursor_le(&c, word);
    section.link = vp_cursor_u32(&c);
    return section;
}

static uint8_t *copy_table(const struct vp_elf *elf, struct table table, size_t entry_size, size_t most)
{
    if (table.entry_size != entry_size || table.count > most)
        return NULL;
    return vp_bytes_copy(&elf->bytes, table.offset, table.count * entry_size, SIZE_MAX);
}

static bool read_segments(struct vp_elf *elf, struct table table)
{
    size_t size = elf->word == 8 ? sizeof(Elf64_Phdr) : sizeof(Elf32_Phdr);
    VP_FREED uint8_t *bytes = copy_table(elf, table, size, MAX_SEGMENTS);
    for (size_t i = 0; bytes && i < table.count; i++)
        vp_vec_push(&elf->segments, parse_segment(vp_cursor_on(bytes + i * size, size), elf->word));
    return bytes || table.count == 0;
}

static bool read_sections(struct vp_elf *elf, struct table table, uint32_t names_index)
{
    size_t size = elf->word == 8 ? sizeof(Elf64_Shdr) : sizeof(Elf32_Shdr);
    uint8_t first[sizeof(Elf64_Shdr)];
    uint32_t name;
    if (!vp_bytes_read(&elf->bytes, table.offset, first, size))
        return false;
    /* Numbers too large for the file's header are kept in the first section's. */
    struct vp_elf_section zero = parse_section(first, size, elf->word, &name);
    table.count = table.count ? table.count : zero.size;
    names_index = names_index == SHN_XINDEX ? zero.link : names_index;
    VP_FREED uint8_t *bytes = copy_table(elf, table, size, MAX_SECTIONS);
    if (!bytes || names_index >= table.count)
        return false;
    struct vp_elf_section names = parse_section(bytes + names_index * size, size, elf->word, &name);
    size_t names_size;
    elf->section_names = (char *)vp_section_contents(&elf->bytes, &names, MAX_NAME_BYTES, &names_size);
    for (size_t i = 0; i < table.count; i++) {
        struct vp_elf_section section = parse_section(bytes + i * size, size, elf->word, &name);
        if (elf->section_names && name < names_size)
            section.name = elf->section_names + name;
        vp_vec_push(&elf->sections, section);
    }
    return true;
}

bool vp_elf_notes_build_id(const uint8_t *notes, size_t length, struct vp_build_id *out)
{
    struct vp_cursor c = vp_cursor_on(notes, length);
    while (vp_cursor_left(&c) >= 12) {
        uint64_t name_size = vp_cursor_u32(&c), size = vp_cursor_u32(&c), type = vp_cursor_u32(&c);
        const uint8_t *name = vp_cursor_take(&c, (name_size + 3) & ~UINT64_C(3));
        const uint8_t *content = vp_cursor_take(&c, size);
        if (name && content && type == NT_GNU_BUILD_ID && name_size == 4 && memcmp(name, "GNU", 4) == 0 &&
            size > 0 && size <= VP_MAX_BUILD_ID) {
            *out = (struct vp_build_id){.length = (uint8_t)size};
            memcpy(out->bytes, content, (size_t)size);
            return true;
        }
        vp_cursor_take(&c, -size & 3);
    }
    return false;
}

static void search_notes(struct vp_elf *elf, uint64_t offset, uint64_t size, unsigned *budget)
{
    if (elf->build_id.length > 0 || *budget == 0)
        return;
    --*budget;
    VP_FREED uint8_t *notes = vp_bytes_copy(&elf->bytes, offset, size, MAX_NOTE_BYTES);
    if (notes)
        vp_elf_notes_build_id(notes, (size_t)size, &elf->build_id);
}

static void find_build_id(struct vp_elf *elf)
{
    unsigned budget = 32;
    VP_EACH (section, &elf->sections)
        if (section->type == SHT_NOTE)
            search_notes(elf, section->offset, section->size, &budget);
    VP_EACH (segment, &elf->segments)
        if (segment->type == PT_NOTE)
            search_notes(elf, segment->offset, segment->file_size, &budget);
}

bool vp_elf_open(struct vp_elf *elf, struct vp_bytes bytes)
{
    *elf = (struct vp_elf){.bytes = bytes};
    uint8_t header[sizeof(Elf64_Ehdr)];
    if (!vp_bytes_read(&bytes, 0, header, sizeof header) || memcmp(header, ELFMAG, SELFMAG) != 0 ||
        header[EI_DATA] != ELFDATA2LSB || (header[EI_CLASS] != ELFCLASS32 && header[EI_CLASS] != ELFCLASS64))
        return false;
    elf->word = header[EI_CLASS] == ELFCLASS64 ? 8 : 4;
    struct vp_cursor c = vp_cursor_on(header + EI_NIDENT, sizeof header - EI_NIDENT);
    elf->type = vp_cursor_u16(&c);
    elf->abi = vp_abi_of_elf(vp_cursor_u16(&c), elf->word);
    vp_cursor_u32(&c); /* version */
    elf->entry = vp_cursor_le(&c, elf->word);
    struct table segments = {.offset = vp_cursor_le(&c, elf->word)};
    struct table sections = {.offset = vp_cursor_le(&c, elf->word)};
    vp_cursor_take(&c, 6); /* flags and the header's size */
    segments.entry_size = vp_cursor_u16(&c);
    segments.count = vp_cursor_u16(&c);
    sections.entry_size = vp_cursor_u16(&c);
    sections.count = vp_cursor_u16(&c);
    if (!read_segments(elf, segments))
        return false;
    elf->sections_unreadable = sections.offset != 0 && !read_sections(elf, sections, vp_cursor_u16(&c));
    find_build_id(elf);
    return true;
}

bool vp_elf_open_fd(struct vp_elf *elf, int fd)
{
    struct stat status;
    return vp_elf_open(elf, vp_bytes_of_fd(fd, fstat(fd, &status) == 0 ? (uint64_t)status.st_size : 0));
}

void vp_elf_close(struct vp_elf *elf)
{
    vp_vec_free(&elf->segments);
    vp_vec_free(&elf->sections);
    free(elf->section_names);
    *elf = (struct vp_elf){0};
}

const struct vp_elf_section *vp_elf_section(const struct vp_elf *elf, const char *name)
{
    VP_EACH (section, &elf->sections)
        if (section->type != SHT_NOBITS && strcmp(section->name, name) == 0)
            return section;
    return NULL;
}

const struct vp_elf_segment *vp_elf_segment(const struct vp_elf *elf, uint32_t type)
{
    VP_EACH (segment, &elf->segments)
        if (segment->type == type)
            return segment;
    return NULL;
}

uint8_t *vp_elf_copy(const struct vp_elf *elf, const struct vp_elf_section *section, size_t limit)
{
    return section ? vp_bytes_copy(&elf->bytes, section->offset, section->size, limit) : NULL;
}

bool vp_elf_address_of(const struct vp_elf *elf, uint64_t offset, uint64_t *address)
{
    VP_EACH (segment, &elf->segments) {
        if (segment->type == PT_LOAD && offset - segment->offset < segment->file_size) {
            *address = offset - segment->offset + segment->address;
            return true;
        }
    }
    return false;
}

bool vp_elf_offset_of(const struct vp_elf *elf, uint64_t address, uint64_t *offset)
{
    VP_EACH (segment, &elf->segments) {
        if (segment->type == PT_LOAD && address - segment->address < segment->file_size) {
            *offset = address - segment->address + segment->offset;
            return true;
        }
    }
    return false;
}

struct vp_debug_link vp_elf_debug_link(const struct vp_elf *elf)
{
    struct vp_debug_link link = {0};
    const struct vp_elf_section *section = vp_elf_section(elf, ".gnu_debuglink");
    VP_FREED char *bytes =
        section && section->size >= 8 ? (char *)vp_elf_copy(elf, section, sizeof link.name - 1) : NULL;
    if (bytes && !strchr(bytes, '/')) {
        memcpy(link.name, bytes, strlen(bytes));
        link.crc = (uint32_t)vp_load(bytes + section->size - 4, 4);
    }
    return link;
}

bool vp_debug_link_matches(const struct vp_debug_link *link, const struct vp_bytes *bytes)
{
    enum { PIECE = 1 << 16 };
    if (!*link->name || bytes->size > UINT32_MAX)
        return false;
    VP_FREED uint8_t *piece = vp_alloc(PIECE, 1);
    uLong sum = 0;
    for (uint64_t at = 0; at < bytes->size; at += PIECE) {
        size_t count = (size_t)VP_MIN(bytes->size - at, (uint64_t)PIECE);
        if (!vp_bytes_read(bytes, at, piece, count))
            return false;
        sum = crc32(sum, piece, (uInt)count);
    }
    return sum == link->crc;
}

bool vp_elf_alt_link(const struct vp_elf *elf, char path[static 1024], struct vp_build_id *build_id)
{
    enum { PATH_BYTES = 1024 };
    const struct vp_elf_section *section = vp_elf_section(elf, ".gnu_debugaltlink");
    VP_FREED char *bytes = (char *)vp_elf_copy(elf, section, PATH_BYTES + VP_MAX_BUILD_ID);
    size_t id_at = bytes ? strlen(bytes) + 1 : 0;
    if (!bytes || id_at > PATH_BYTES || id_at >= section->size || section->size - id_at > VP_MAX_BUILD_ID)
        return false;
    memcpy(path, bytes, id_at);
    *build_id = (struct vp_build_id){.length = (uint8_t)(section->size - id_at)};
    memcpy(build_id->bytes, bytes + id_at, build_id->length);
    return true;
}

bool vp_elf_holds_code(const struct vp_elf *elf)
{
    VP_EACH (section, &elf->sections)
        if (section->flags & SHF_EXECINSTR)
            return section->type != SHT_NOBITS;
    return true;
}

struct vp_code_range vp_elf_code_range(const struct vp_elf *elf)
{
    enum { LARGEST_PAGE = 1 << 16 };
    struct vp_code_range range = {UINT64_MAX, 0};
    VP_EACH (segment, &elf->segments) {
        if (segment->type == PT_LOAD && (segment->flags & PF_X)) {
            range.start = VP_MIN(range.start, segment->offset - segment->offset % LARGEST_PAGE);
            range.end = VP_MAX(range.end, segment->offset + segment->file_size);
        }
    }
    return range;
}

static bool read_loaded(void *context, uint64_t address, void *out, size_t count)
{
    const struct vp_elf *elf = context;
    uint64_t offset;
    return vp_elf_offset_of(elf, address, &offset) && vp_bytes_read(&elf->bytes, offset, out, count);
}

struct vp_bytes vp_elf_by_address(const struct vp_elf *elf)
{
    return (struct vp_bytes){read_loaded, (void *)elf, UINT64_MAX};
}
