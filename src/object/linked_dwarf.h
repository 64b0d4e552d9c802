/* linked_dwarf.h: the other files that DWARF refers to. Their paths were chosen by whoever built the program,
 * so only regular files are opened, and none that this user could not open. A path in a file that came from a
 * guest is never opened. */
#pragma once

#include "base/map.h"
#include "object/dwarf_file.h"
#include "object/search.h"
#include "object/split_dwarf.h"

/* The file into which dwz has moved a part of the DWARF of `file`. */
struct vp_found vp_find_alt_file(struct vp_found file, const struct vp_search *search);
/* Candidate number `attempt` for the package of the image's split DWARF, or -1 when there are no more. Only
 * its units' ids can tell if it is the right one. `file` has the rest of the DWARF. */
int vp_find_package(const struct vp_image *image, struct vp_found file, const struct vp_search *search,
                    unsigned attempt);

/* The caller sets the first four members, which are borrowed, and zeroes the rest. It must not move. */
struct vp_split_units {
    const struct vp_image *image;
    const struct vp_search *search;
    const struct vp_dwarf_file *dwarf;
    struct vp_found file;
    unsigned packages_tried;
    int package_fd; /* if `package` is open */
    struct vp_split_file package;
    struct vp_map units; /* that were looked for, by offset */
};

/* The unit's part in a .dwp or .dwo file, or else the unit itself. */
Dwarf_Die vp_dwarf_split_unit(struct vp_split_units *units, Dwarf_Die *unit);
void vp_split_units_free(struct vp_split_units *units);
