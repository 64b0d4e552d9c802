#include "guest/linux/ksyms.h"

#include <string.h>

#include "base/hash.h"

enum { LARGEST_FUNCTION = 1 << 20 };

static uint32_t hash_of(const char *name)
{
    return (uint32_t)vp_hash_bytes(name, strlen(name));
}

void vp_ksyms_add(struct vp_ksyms *ksyms, uint64_t address, char type, const char *name)
{
    vp_vec_push(&ksyms->all,
                (struct vp_ksym){address, vp_arena_string(&ksyms->names, name), hash_of(name), type});
}

static bool is_global(char type)
{
    return type >= 'A' && type <= 'Z';
}

uint64_t vp_ksyms_address(const struct vp_ksyms *ksyms, const char *name)
{
    uint32_t hash = hash_of(name);
    uint64_t local = 0;
    VP_EACH (symbol, &ksyms->all) {
        if (symbol->hash != hash || strcmp(symbol->name, name) != 0)
            continue;
        if (is_global(symbol->type))
            return symbol->address;
        local = local ? local : symbol->address;
    }
    return local;
}

bool vp_ksym_is_code(const struct vp_ksym *symbol)
{
    return symbol->type == 't' || symbol->type == 'T' || symbol->type == 'w' || symbol->type == 'W';
}

/* The linker's labels for the edges of sections: a function at the same address is the better name. */
static bool is_boundary(const char *name)
{
    return name[0] == '_' &&
           (strstr(name, "_text_start") || strstr(name, "_text_end") || strcmp(name, "_text") == 0 ||
            strcmp(name, "_stext") == 0 || strcmp(name, "_sinittext") == 0);
}

void vp_ksyms_functions(const struct vp_ksyms *ksyms, struct vp_symbols *out)
{
    size_t next = 0;
    VP_EACH (symbol, &ksyms->all) {
        while (next < ksyms->all.count && ksyms->all.at[next].address <= symbol->address)
            next++;
        if (next == ksyms->all.count || !vp_ksym_is_code(symbol) || strcmp(symbol->name, "_etext") == 0 ||
            strcmp(symbol->name, "_einittext") == 0)
            continue;
        uint64_t size = VP_MIN(ksyms->all.at[next].address - symbol->address, (uint64_t)LARGEST_FUNCTION);
        uint8_t rank = is_boundary(symbol->name) ? 0 : symbol->type == 'T' ? 3 : symbol->type == 't' ? 1 : 2;
        vp_symbols_add(
            out, (struct vp_symbol){
                     .address = symbol->address, .name = symbol->name, .size = (uint32_t)size, .rank = rank});
    }
    vp_symbols_finish(out);
}

void vp_ksyms_free(struct vp_ksyms *ksyms)
{
    vp_vec_free(&ksyms->all);
    vp_arena_free(&ksyms->names);
}
