/* by_path.h: which file of this machine, if any, another tool's profile means by a path without a build id.
 */
#pragma once

#include "base/intern.h"
#include "base/map.h"
#include "source/importer.h"

/* Those that the user has given. All zero is empty. */
struct vp_given_files {
    struct vp_intern strings;
    struct vp_map by_mapping; /* to a path here, or "" */
};

/* Leaves the mapping with the path and inode of a file that was given or is here unchanged, or with no inode.
 * It may emit notes, so the host must have been described. */
void vp_identify_by_path(const struct vp_import_job *job, bool may_be_local, struct vp_given_files *given,
                         struct vp_mapping *map);
void vp_given_files_free(struct vp_given_files *given);
