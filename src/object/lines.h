/* lines.h: source lines from DWARF, by file offset. Only files with the image's build id are read. */
#pragma once

#include "object/search.h"

struct vp_lines;

struct vp_line {
    const char *file; /* lives as long as the vp_lines */
    int number;
    const char *folder; /* that of the compiler, for a relative `file`; or NULL */
};

/* NULL unless both the file and its DWARF, in it or in a debug file, are found. It borrows the image. */
struct vp_lines *vp_lines_open(const struct vp_image *image, const struct vp_search *search);
/* Was the DWARF copied from a guest? Its paths are then not to be opened here. It takes NULL. */
bool vp_lines_are_from_guest(const struct vp_lines *lines);
bool vp_lines_find(struct vp_lines *lines, uint64_t offset, struct vp_line *out);

/* One inlined call: the function, and the place in its caller. */
struct vp_inlined {
    const char *name;    /* mangled, if it has such a name; lives as long as the vp_lines */
    struct vp_line call; /* its file may be NULL */
};
enum { VP_MAX_INLINED = 64 };
/* The calls that were inlined at this place, innermost first. */
size_t vp_lines_inlined(struct vp_lines *lines, uint64_t offset, struct vp_inlined out[VP_MAX_INLINED]);
void vp_lines_free(struct vp_lines *lines);
