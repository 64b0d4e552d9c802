/* Reads an ELF file's symbol tables. */
#include "base/cursor.h"
#include "object/symbols.h"

enum { MAX_TABLE_BYTES = 512 << 20, MAX_DYNAMIC_BYTES = 1 << 16, MAX_NAME = 16384, MAX_NAME_BYTES = 1 << 30 };

struct table {
    struct vp_elf_section entries, names;
};

static size_t entry_size(const struct vp_elf *elf)
{
    return elf->word == 8 ? sizeof(Elf64_Sym) : sizeof(Elf32_Sym);
}

static bool find_by_section(const struct vp_elf *elf, uint32_t kind, struct table *table)
{
    VP_EACH (section, &elf->sections) {
        if (section->type == kind && section->link < elf->sections.count) {
            *table = (struct table){*section, elf->sections.at[section->link]};
            return true;
        }
    }
    return false;
}

/* The GNU hash table has no count: the last symbol ends the chain of the highest bucket. */
static uint64_t count_by_gnu_hash(const struct vp_elf *elf, uint64_t offset)
{
    struct {
        uint32_t buckets, first_hashed, bloom_words, shift;
    } header;
    if (!vp_bytes_read(&elf->bytes, offset, &header, sizeof header))
        return 0;
    offset += sizeof header + (uint64_t)header.bloom_words * elf->word;
    VP_FREED uint8_t *buckets = vp_bytes_copy(&elf->bytes, offset, (uint64_t)header.buckets * 4, 16 * VP_MIB);
    uint64_t last = 0;
    for (size_t i = 0; buckets && i < header.buckets; i++)
        last = VP_MAX(last, vp_load(buckets + i * 4, 4));
    if (last < header.first_hashed)
        return buckets ? header.first_hashed : 0;
    offset += (uint64_t)header.buckets * 4;
    for (uint64_t end = last + 4096; last < end; last++) {
        uint32_t link;
        if (!vp_bytes_read(&elf->bytes, offset + (last - header.first_hashed) * 4, &link, 4))
            break;
        if (link & 1)
            return last + 1;
    }
    return 0;
}

static bool find_by_dynamic_segment(const struct vp_elf *elf, struct table *table)
{
    const struct vp_elf_segment *dynamic = vp_elf_segment(elf, PT_DYNAMIC);
    VP_FREED uint8_t *bytes =
        dynamic ? vp_bytes_copy(&elf->bytes, dynamic->offset, dynamic->file_size, MAX_DYNAMIC_BYTES) : NULL;
    if (!bytes)
        return false;
    *table = (struct table){{.name = ""}, {.name = ""}};
    uint64_t count = 0;
    struct vp_cursor c = vp_cursor_on(bytes, (size_t)dynamic->file_size);
    for (uint64_t tag; (tag = vp_cursor_le(&c, elf->word)) != DT_NULL;) {
        uint64_t value = vp_cursor_le(&c, elf->word), offset = 0;
        vp_elf_offset_of(elf, value, &offset);
        if (tag == DT_SYMTAB)
            table->entries.offset = offset;
        else if (tag == DT_STRTAB)
            table->names.offset = offset;
        else if (tag == DT_STRSZ)
            table->names.size = value;
        else if (tag == DT_HASH && offset && !count)
            vp_bytes_read(&elf->bytes, offset + 4, &count, 4);
        else if (tag == DT_GNU_HASH && offset && !count)
            count = VP_MAX(count_by_gnu_hash(elf, offset), 1u);
    }
    table->entries.size = count * entry_size(elf);
    return table->entries.offset && table->names.offset && count > 1;
}

static uint32_t parse_symbol(struct vp_cursor *c, unsigned word, struct vp_elf_symbol *symbol)
{
    uint32_t name = vp_cursor_u32(c);
    if (word == 4) {
        symbol->address = vp_cursor_u32(c);
        symbol->size = vp_cursor_u32(c);
    }
    uint8_t info = vp_cursor_u8(c);
    symbol->type = ELF64_ST_TYPE(info);
    symbol->binding = ELF64_ST_BIND(info);
    vp_cursor_u8(c); /* visibility */
    symbol->section = vp_cursor_u16(c);
    if (word == 8) {
        symbol->address = vp_cursor_u64(c);
        symbol->size = vp_cursor_u64(c);
    }
    return name;
}

bool vp_elf_visit_symbols(const struct vp_elf *elf, uint32_t kind,
                          void (*visit)(void *context, const struct vp_elf_symbol *symbol), void *context)
{
    struct table table;
    if (!find_by_section(elf, kind, &table) && !(kind == SHT_DYNSYM && find_by_dynamic_segment(elf, &table)))
        return false;
    size_t size = 0, names_size = 0;
    VP_FREED uint8_t *entries = vp_section_contents(&elf->bytes, &table.entries, MAX_TABLE_BYTES, &size);
    VP_FREED char *names =
        entries ? (char *)vp_section_contents(&elf->bytes, &table.names, MAX_TABLE_BYTES, &names_size) : NULL;
    if (!names)
        return false;
    /* Names may share bytes, but not so many that a small file could ask for a huge table. */
    uint64_t name_budget = VP_MIN(((uint64_t)names_size + size) * 4, (uint64_t)MAX_NAME_BYTES);
    for (struct vp_cursor c = vp_cursor_on(entries, size); vp_cursor_left(&c) >= entry_size(elf);) {
        struct vp_elf_symbol symbol = {0};
        uint32_t name = parse_symbol(&c, elf->word, &symbol);
        if (symbol.section == SHN_UNDEF || name >= names_size)
            continue;
        size_t length = strnlen(names + name, MAX_NAME);
        if (length > name_budget)
            break;
        name_budget -= length;
        symbol.name = names + name;
        if (length > 0 && length < MAX_NAME)
            visit(context, &symbol);
    }
    return true;
}

struct collector {
    struct vp_symbols *symbols;
    const struct vp_elf *elf;
    uint32_t kind;
};

static void collect_function(void *context, const struct vp_elf_symbol *found)
{
    const struct collector *collector = context;
    const struct vp_elf *elf = collector->elf;
    const struct vp_elf_section *section =
        found->section < elf->sections.count ? &elf->sections.at[found->section] : NULL;
    /* In a file that is not linked, such as OProfile's .jo, symbols count from the start of their section. */
    bool is_relative = elf->type == ET_REL && section && found->address < section->size;
    uint64_t address = found->address + (is_relative ? section->address : 0);
    bool in_code = section && (section->flags & SHF_EXECINSTR) && address - section->address < section->size;
    bool is_label = found->type == STT_NOTYPE && in_code && !vp_is_mapping_symbol(found->name);
    if (found->type != STT_FUNC && found->type != STT_GNU_IFUNC && !is_label)
        return;
    uint64_t size = found->size;
    if (size == 0) {
        /* Only in a full table is the next symbol known to be the next function. */
        if (!in_code || collector->kind != SHT_SYMTAB)
            return;
        size = section->address + section->size - address;
    }
    struct vp_symbol symbol = {
        .address = address,
        .name = found->name,
        .size = (uint32_t)VP_MIN(size, UINT32_MAX),
        .rank = found->binding == STB_LOCAL  ? 0
                : found->binding == STB_WEAK ? 1
                                             : 2,
        .open = found->size == 0,
    };
    /* "memcpy@@GLIBC_2.14" is memcpy. */
    const char *version = strchr(found->name + 1, '@');
    VP_FREED char *bare = version ? vp_format("%.*s", (int)(version - found->name), found->name) : NULL;
    if (bare)
        symbol.name = bare;
    vp_symbols_add(collector->symbols, symbol);
}

bool vp_symbols_add_elf(struct vp_symbols *symbols, const struct vp_elf *elf, uint32_t kind)
{
    struct collector collector = {symbols, elf, kind};
    return vp_elf_visit_symbols(elf, kind, collect_function, &collector);
}
