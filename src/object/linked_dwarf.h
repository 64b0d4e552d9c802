/* linked_dwarf.h: the other files that DWARF refers to. Their paths were chosen by whoever built the program,
 * so libdw is kept from pipes and devices, and from what that user could not open. A path in a file that came
 * from a guest is never opened. */
#pragma once

#include <elfutils/libdw.h>

#include "object/search.h"

/* The file into which dwz has moved a part of the DWARF of `file`. */
struct vp_found vp_find_alt_file(struct vp_found file, const struct vp_search *search);
/* Keeps libdw from looking for that file itself. Call it before dwarf_begin_elf. */
bool vp_hide_alt_link(Elf *elf);
/* The unit's part in a .dwo file, or else the unit itself. */
Dwarf_Die vp_dwarf_split_unit(Dwarf_Die *unit, struct vp_found file);
