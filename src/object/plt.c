/* Names the stubs through which a file calls into others, by the slot that each jumps through. */
#include <string.h>

#include "base/cursor.h"
#include "base/map.h"
#include "base/text.h"
#include "object/symbols.h"
#include "unwind/arch.h"

enum {
    MAX_BYTES = 64 << 20,
    MAX_STUB_BYTES = 8 << 20,
    MAX_NAME = 4096,
    MAX_NAME_BYTES = 64 << 20,
    MAX_TABLES = 8
};

struct stub {
    uint64_t address;
    uint32_t size;
};

struct plt {
    const struct vp_elf *elf;
    const struct vp_symbols *known;
    VP_VEC(struct stub) stubs;
    struct vp_map by_slot; /* to a stub's number + 1 */
    struct vp_symbols named;
};

/* Code that jumps through no slot calls the loader for lazy binding. It bears its section's name. */
static void name_by_section(struct plt *plt, const char *name, struct stub stub)
{
    struct vp_symbol *last = plt->named.table.count ? &plt->named.table.at[plt->named.table.count - 1] : NULL;
    if (last && last->address + last->size == stub.address && strcmp(last->name, name) == 0)
        last->size += stub.size;
    else
        vp_symbols_add(&plt->named, (struct vp_symbol){stub.address, name, stub.size, .rank = 0});
}

static void find_stubs(struct plt *plt, const char *name)
{
    const struct vp_elf_section *section = vp_elf_section(plt->elf, name);
    VP_FREED uint8_t *code = vp_elf_copy(plt->elf, section, MAX_STUB_BYTES);
    if (!code)
        return;
    const struct vp_arch *arch = vp_arch_of(plt->elf->abi);
    const struct vp_elf_section *got = vp_elf_section(plt->elf, ".got.plt");
    got = got ? got : vp_elf_section(plt->elf, ".got");
    for (size_t at = 0, size; at < section->size; at += size) {
        size = arch->plt_stub_size(code, (size_t)section->size, at);
        if (size > section->size - at)
            break;
        struct stub stub = {section->address + at, (uint32_t)size};
        uint64_t slot = arch->plt_slot(code + at, size, stub.address, got ? got->address : 0);
        if (!slot) {
            name_by_section(plt, name, stub);
            continue;
        }
        vp_vec_push(&plt->stubs, stub);
        vp_map_put(&plt->by_slot, slot, plt->stubs.count);
    }
}

static const struct vp_elf_section *linked(const struct vp_elf *elf, const struct vp_elf_section *section)
{
    return section && section->link && section->link < elf->sections.count ? &elf->sections.at[section->link]
                                                                           : NULL;
}

/* A slot with no symbol is filled by a resolver in this file, which bears the function's name. */
static const char *resolver_name(const struct plt *plt, uint64_t slot, uint64_t addend)
{
    uint64_t offset;
    if (plt->elf->word == 4 && vp_elf_offset_of(plt->elf, slot, &offset))
        vp_bytes_read(&plt->elf->bytes, offset, &addend, 4);
    const struct vp_symbol *resolver = vp_symbols_find(plt->known, addend);
    return resolver && resolver->address == addend ? resolver->name : "";
}

static void name_by_relocations(struct plt *plt, const struct vp_elf_section *section)
{
    const struct vp_elf *elf = plt->elf;
    const struct vp_elf_section *table = linked(elf, section), *strings = linked(elf, table);
    VP_FREED uint8_t *entries = vp_elf_copy(elf, section, MAX_BYTES), *symbols = NULL, *names = NULL;
    size_t symbol_size = elf->word == 8 ? sizeof(Elf64_Sym) : sizeof(Elf32_Sym);
    struct vp_cursor c = vp_cursor_on(entries, entries ? (size_t)section->size : 0);
    while (vp_cursor_left(&c) > 0 && plt->named.names.total < MAX_NAME_BYTES) {
        uint64_t slot = vp_cursor_le(&c, elf->word),
                 index = vp_cursor_le(&c, elf->word) >> (elf->word == 8 ? 32 : 8);
        uint64_t addend = section->type == SHT_RELA ? vp_cursor_le(&c, elf->word) : 0;
        uint64_t stub = slot && !c.bad ? vp_map_get(&plt->by_slot, slot) : 0;
        if (!stub)
            continue;
        if (index && !symbols &&
            !((symbols = vp_elf_copy(elf, table, MAX_BYTES)) &&
              (names = vp_elf_copy(elf, strings, MAX_BYTES))))
            return;
        uint64_t name_at =
            index && index < table->size / symbol_size ? vp_load(symbols + index * symbol_size, 4) : 0;
        const char *name = !index                    ? resolver_name(plt, slot, addend)
                           : name_at < strings->size ? (char *)names + name_at
                                                     : "";
        VP_FREED char *whole = vp_format("%.*s@plt", MAX_NAME, name);
        if (*name)
            vp_symbols_add(&plt->named, (struct vp_symbol){plt->stubs.at[stub - 1].address, whole,
                                                           plt->stubs.at[stub - 1].size, .rank = 2});
    }
}

void vp_symbols_add_plt(struct vp_symbols *symbols, const struct vp_elf *elf)
{
    static const char *const sections[] = {".plt", ".plt.sec", ".plt.got", ".iplt"};
    struct plt plt = {.elf = elf, .known = symbols};
    for (size_t i = 0; elf->abi != VP_ABI_NONE && i < VP_COUNT(sections); i++)
        find_stubs(&plt, sections[i]);
    size_t tables = 0;
    VP_EACH (section, &elf->sections)
        if (plt.stubs.count > 0 && (section->type == SHT_RELA || section->type == SHT_REL) &&
            (section->flags & SHF_ALLOC) && tables++ < MAX_TABLES)
            name_by_relocations(&plt, section);
    VP_EACH (stub, &plt.named.table)
        vp_symbols_add(symbols, *stub);
    vp_symbols_finish(symbols);
    vp_symbols_free(&plt.named);
    vp_map_free(&plt.by_slot);
    vp_vec_free(&plt.stubs);
}
