#include "object/symbols.h"

#include <string.h>

#include "base/text.h"

/* How many symbols may lie between an address and the start of the larger one that encloses it. */
enum { MAX_NESTED = 8 };

void vp_symbols_add(struct vp_symbols *symbols, struct vp_symbol symbol)
{
    symbol.name = vp_arena_string(&symbols->names, symbol.name);
    vp_vec_push(&symbols->table, symbol);
}

/* Of two names for one address, is `a` the one that a reader would look for? */
static bool preferred(const struct vp_symbol *a, const struct vp_symbol *b)
{
    if (a->open != b->open)
        return b->open;
    if ((a->rank > 0) != (b->rank > 0))
        return a->rank > 0;
    /* The C library has a clock_gettime too. */
    if (vp_starts_with(a->name, "__vdso_") != vp_starts_with(b->name, "__vdso_"))
        return vp_starts_with(a->name, "__vdso_");
    size_t a_underscores = strspn(a->name, "_"), b_underscores = strspn(b->name, "_");
    if (a_underscores != b_underscores)
        return a_underscores < b_underscores;
    if (a->rank != b->rank)
        return a->rank > b->rank;
    size_t a_length = strlen(a->name), b_length = strlen(b->name);
    return a_length != b_length ? a_length < b_length : strcmp(a->name, b->name) < 0;
}

static bool is_sorted(const struct vp_symbols *symbols)
{
    for (size_t i = 1; i < symbols->table.count; i++)
        if (symbols->table.at[i - 1].address > symbols->table.at[i].address)
            return false;
    return true;
}

void vp_symbols_finish(struct vp_symbols *symbols)
{
    if (!is_sorted(symbols))
        vp_vec_sort(&symbols->table, vp_compare_leading_key);
    struct vp_symbol *table = symbols->table.at;
    size_t kept = 0;
    VP_EACH (symbol, &symbols->table) {
        struct vp_symbol *last = kept ? &table[kept - 1] : NULL;
        if (last && last->address == symbol->address) {
            bool wins = preferred(symbol, last);
            if (symbols->keeps_aliases)
                vp_vec_push(&symbols->aliases, wins ? *last : *symbol);
            *last = wins ? *symbol : *last;
            continue;
        }
        bool inside_last = last && symbol->address - last->address < last->size;
        if (inside_last && last->open)
            last->size = (uint32_t)(symbol->address - last->address);
        else if (inside_last && symbol->open)
            continue; /* a label within a function */
        table[kept++] = *symbol;
    }
    symbols->table.count = kept;
    symbols->keeps_aliases = false; /* those of a second time would be out of order */
}

void vp_symbols_insert(struct vp_symbols *symbols, struct vp_symbol symbol)
{
    size_t before = vp_vec_upper_bound(&symbols->table, symbol.address),
           after = symbols->table.count - before;
    if (before > 0 && symbols->table.at[before - 1].address == symbol.address)
        return;
    vp_symbols_add(symbols, symbol);
    struct vp_symbol *place = symbols->table.at + before, added = place[after];
    memmove(place + 1, place, after * sizeof *place);
    *place = added;
}

const struct vp_symbol *vp_symbols_find(const struct vp_symbols *symbols, uint64_t address)
{
    size_t before = vp_vec_upper_bound(&symbols->table, address);
    for (size_t back = 1; back <= before && back <= MAX_NESTED; back++) {
        const struct vp_symbol *symbol = &symbols->table.at[before - back];
        if (address - symbol->address < symbol->size)
            return symbol;
    }
    return NULL;
}

void vp_symbols_free(struct vp_symbols *symbols)
{
    vp_vec_free(&symbols->table);
    vp_vec_free(&symbols->aliases);
    vp_arena_free(&symbols->names);
}

bool vp_kallsyms_parse_line(char *line, struct vp_kallsyms_line *out)
{
    *out = (struct vp_kallsyms_line){0};
    char *at = line + strspn(line, " \t");
    size_t digits = 0;
    for (;; at++, digits++) {
        unsigned decimal = (unsigned)*at - '0', letter = ((unsigned)*at | 0x20) - 'a';
        if (decimal > 9 && letter > 5)
            break;
        out->address = out->address << 4 | (decimal <= 9 ? decimal : letter + 10);
    }
    if (digits == 0 || digits > 16 || at[0] != ' ' || !at[1] || at[2] != ' ')
        return false;
    out->type = at[1];
    out->name = at + 3;
    char *end = at + 3 + strcspn(at + 3, " \t");
    char *module = end + strspn(end, " \t");
    out->module = *module == '[' ? module : NULL;
    *end = 0;
    return *out->name != 0 && !vp_is_mapping_symbol(out->name);
}
