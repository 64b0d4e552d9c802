/* ksyms.h: all of a kernel's symbols, data too, for look-up by name. All zero is empty. */
#pragma once

#include "object/symbols.h"

struct vp_ksym {
    uint64_t address;
    const char *name;
    uint32_t hash; /* of the name */
    char type;     /* as nm prints it */
};

struct vp_ksyms {
    VP_VEC(struct vp_ksym) all;
    struct vp_arena names;
};

/* Copies the name. */
void vp_ksyms_add(struct vp_ksyms *ksyms, uint64_t address, char type, const char *name);
/* 0 if there is none. A global symbol wins over a local one. It reads the whole table: keep the answer. */
uint64_t vp_ksyms_address(const struct vp_ksyms *ksyms, const char *name);
bool vp_ksym_is_code(const struct vp_ksym *symbol);
/* Adds the code symbols and finishes `out`. Each ends where the next symbol of any kind starts, so the
 * table must be sorted by address. */
void vp_ksyms_functions(const struct vp_ksyms *ksyms, struct vp_symbols *out);
void vp_ksyms_free(struct vp_ksyms *ksyms);
