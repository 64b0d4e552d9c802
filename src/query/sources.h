/* sources.h: finds the source files that debug information names. */
#pragma once

#include "object/lines.h"

enum vp_source_lack { VP_SOURCE_ABSENT, VP_SOURCE_CHANGED, VP_SOURCE_WITHHELD, VP_SOURCE_OF_GUEST };

struct vp_source_search {
    const struct vp_search *search; /* for its archive */
    /* The user's word that these hold the right version. A file is sought by ever shorter ends of its path.
     */
    const char *const *folders;
    size_t folder_count;
};

/* As absolute as it can be made, and without "." or "..". For the caller to free. */
char *vp_source_path(const struct vp_line *line);
/* A descriptor, or -1. The file at `path` itself is taken only if it was last changed by the time `built`, in
 * nanoseconds since 1970, and by root only if it is no secret: anyone can build a program that names any
 * path. It is never taken if the path is `from_guest`. */
int vp_source_open(const struct vp_source_search *search, const char *path, uint64_t built, bool from_guest,
                   enum vp_source_lack *lack);
