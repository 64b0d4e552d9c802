/* A kernel's DWARF is hundreds of megabytes, so its units are indexed only as far as a name requires. */
#include <dwarf.h>
#include <elfutils/libdw.h>
#include <string.h>

#include "base/map.h"
#include "base/memory.h"
#include "guest/linux/layout.h"
#include "object/dwarf_file.h"

enum { MAX_NESTING = 16, MAX_MEMBERS_SEARCHED = 1 << 16 };

struct dwarf_types {
    Dwarf *dwarf;
    Dwarf_Off next_unit;
    struct vp_map by_name; /* from the hash of a struct's or enum's name to its offset */
};

static bool index_next_unit(struct dwarf_types *types)
{
    Dwarf_Off unit = types->next_unit, next;
    size_t header_size;
    Dwarf_Die die;
    if (dwarf_nextcu(types->dwarf, unit, &next, &header_size, NULL, NULL, NULL) != 0 || next <= unit)
        return false;
    types->next_unit = next;
    if (!dwarf_offdie(types->dwarf, unit + header_size, &die) || dwarf_child(&die, &die) != 0)
        return true;
    do {
        int tag = dwarf_tag(&die);
        if ((tag != DW_TAG_structure_type && tag != DW_TAG_enumeration_type) || dwarf_haschildren(&die) <= 0)
            continue;
        const char *name = dwarf_diename(&die);
        uint64_t hash = name ? vp_hash_bytes(name, strlen(name)) : 0;
        if (name && !vp_map_get(&types->by_name, hash))
            vp_map_put(&types->by_name, hash, dwarf_dieoffset(&die));
    } while (dwarf_siblingof(&die, &die) == 0);
    return true;
}

static uint64_t size_of(Dwarf_Die *type)
{
    Dwarf_Word size;
    return dwarf_aggregate_size(type, &size) == 0 ? size : 0;
}

static bool find(void *context, const char *name, struct vp_member *out)
{
    struct dwarf_types *types = context;
    uint64_t hash = vp_hash_bytes(name, strlen(name));
    while (!vp_map_get(&types->by_name, hash))
        if (!index_next_unit(types))
            return false;
    Dwarf_Die die;
    if (!dwarf_offdie(types->dwarf, vp_map_get(&types->by_name, hash), &die))
        return false;
    *out = (struct vp_member){0, size_of(&die), dwarf_dieoffset(&die)};
    return true;
}

/* 0 if it is absent. */
static uint64_t constant(Dwarf_Die *die, unsigned name)
{
    Dwarf_Attribute attribute;
    Dwarf_Word value;
    Dwarf_Op *steps;
    size_t count;
    if (!dwarf_attr(die, name, &attribute))
        return 0;
    if (dwarf_formudata(&attribute, &value) == 0)
        return value;
    /* DWARF 2 gives a member's offset as an expression. */
    bool is_offset =
        dwarf_getlocation(&attribute, &steps, &count) == 0 && count == 1 && steps->atom == DW_OP_plus_uconst;
    return is_offset ? steps->number : 0;
}

static struct vp_member describe(Dwarf_Die *die)
{
    Dwarf_Attribute attribute;
    Dwarf_Die type;
    if (!dwarf_attr(die, DW_AT_type, &attribute) || !dwarf_formref_die(&attribute, &type))
        return (struct vp_member){.bit_offset = constant(die, DW_AT_const_value)};
    struct vp_member member = {8 * constant(die, DW_AT_data_member_location) +
                                   constant(die, DW_AT_data_bit_offset),
                               size_of(&type), dwarf_dieoffset(&type)};
    if (dwarf_hasattr(die, DW_AT_bit_offset)) /* the older form counts from the most significant bit */
        member.bit_offset +=
            8 * member.size - constant(die, DW_AT_bit_offset) - constant(die, DW_AT_bit_size);
    return member;
}

/* NOLINTNEXTLINE(misc-no-recursion): bounded by MAX_NESTING */
static bool search(Dwarf *dwarf, uint64_t type, const char *name, unsigned depth, long *steps,
                   struct vp_member *out)
{
    Dwarf_Die die;
    if (type == 0 || depth > MAX_NESTING || !dwarf_offdie(dwarf, type, &die) ||
        dwarf_peel_type(&die, &die) != 0 || dwarf_child(&die, &die) != 0)
        return false;
    do {
        const char *own = dwarf_diename(&die);
        if (dwarf_tag(&die) != DW_TAG_member && dwarf_tag(&die) != DW_TAG_enumerator)
            continue;
        if (own && strcmp(own, name) == 0) {
            *out = describe(&die);
            return true;
        }
        if (!own && search(dwarf, describe(&die).type, name, depth + 1, steps, out)) {
            out->bit_offset += describe(&die).bit_offset;
            return true;
        }
    } while (--*steps > 0 && dwarf_siblingof(&die, &die) == 0);
    return false;
}

static bool member(void *context, uint64_t type, const char *name, struct vp_member *out)
{
    long steps = MAX_MEMBERS_SEARCHED;
    return search(((struct dwarf_types *)context)->dwarf, type, name, 0, &steps, out);
}

bool vp_layout_from_dwarf(struct vp_layout *layout, int fd)
{
    VP_SCOPED(vp_dwarf_file_close) struct vp_dwarf_file file = {0};
    if (!vp_dwarf_file_open(&file, fd, &(struct vp_err){0}))
        return false;
    struct dwarf_types types = {.dwarf = file.dwarf};
    vp_layout_learn(layout, &(struct vp_types){find, member, &types});
    vp_map_free(&types.by_name);
    return true;
}
