/* symbols.h: a table from addresses to names. An address outside every symbol has no name: it is never
 * given to a neighbour. All zero is empty; add, finish, then find. */
#pragma once

#include "base/arena.h"
#include "object/elf.h"

struct vp_symbol {
    uint64_t address;
    const char *name;
    uint32_t size;
    uint16_t owner; /* the caller's own tag: a module, say */
    uint8_t rank;   /* among aliases the highest wins: global 2, weak 1, local 0 */
    bool open;      /* of unknown size: it ends at the next symbol, or after `size` bytes */
};

struct vp_symbols {
    VP_VEC(struct vp_symbol) table;
    struct vp_arena names;
    bool keeps_aliases; /* if it is set, these are the other names that addresses have, by address: */
    VP_VEC(struct vp_symbol) aliases;
};

/* Copies the name. */
void vp_symbols_add(struct vp_symbols *symbols, struct vp_symbol symbol);
/* Sorts, picks one name among aliases and closes the open symbols. */
void vp_symbols_finish(struct vp_symbols *symbols);
/* Into a finished table, unless that has one at its address. */
void vp_symbols_insert(struct vp_symbols *symbols, struct vp_symbol symbol);
const struct vp_symbol *vp_symbols_find(const struct vp_symbols *symbols, uint64_t address);
void vp_symbols_free(struct vp_symbols *symbols);

/* Calls `visit` for each defined symbol of an ELF symbol table, data included. `kind` is SHT_SYMTAB or
 * SHT_DYNSYM; the latter is also found without section headers. False if the table is absent or
 * unreadable. */
struct vp_elf_symbol {
    const char *name;
    uint64_t address, size;
    uint16_t section;
    uint8_t type, binding;
};
bool vp_elf_visit_symbols(const struct vp_elf *elf, uint32_t kind,
                          void (*visit)(void *context, const struct vp_elf_symbol *symbol), void *context);

/* Adds the functions of that table, at their link-time addresses. */
bool vp_symbols_add_elf(struct vp_symbols *symbols, const struct vp_elf *elf, uint32_t kind);

/* Adds NAME@plt for each stub to a finished table, and finishes it again. */
void vp_symbols_add_plt(struct vp_symbols *symbols, const struct vp_elf *elf);

/* One line of /proc/kallsyms or System.map: "ADDRESS TYPE NAME [MODULE]". Cuts up the line. */
struct vp_kallsyms_line {
    uint64_t address;
    char type;
    const char *name, *module; /* module: with its brackets, or NULL */
};
bool vp_kallsyms_parse_line(char *line, struct vp_kallsyms_line *out);

/* "$x", "$d.7" and the like only mark where code and data take turns. */
static inline bool vp_is_mapping_symbol(const char *name)
{
    return name[0] == '$' && name[1] && (name[2] == 0 || name[2] == '.');
}
