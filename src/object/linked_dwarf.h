/* linked_dwarf.h: the other files that DWARF refers to. libdw opens them itself, by paths that whoever built
 * the program chose, so it is kept from pipes and devices, and from what that user could not open. */
#pragma once

#include <elfutils/libdw.h>

/* Settles where the shared strings of dwz are. Call it first; false if this DWARF must not be used. */
bool vp_dwarf_open_shared(Dwarf *dwarf, int fd);
/* The unit's part in a .dwo file, or else the unit itself. */
Dwarf_Die vp_dwarf_split_unit(Dwarf_Die *unit, int fd);
