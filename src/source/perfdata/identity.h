/* identity.h: decides whether a file of this machine is the one that a perf.data file mapped. perf trusts a
 * path when it has no build id, and then gives the names of whatever is there now. */
#pragma once

#include "base/intern.h"
#include "base/map.h"
#include "source/perfdata/facts.h"

/* Files without a build id that the user has given. All zero is empty. */
struct vp_given_files {
    struct vp_intern strings;
    struct vp_map by_mapping; /* to a path here, or "" */
};

void vp_given_files_free(struct vp_given_files *given);

/* Leaves the mapping with a build id, with the path and inode of a file that is here unchanged or was given,
 * or with neither. For the vDSO it sets `content`, which lies in *vdso. */
void vp_perfdata_identify(struct vp_perfdata_facts *facts, const struct vp_import_job *job,
                          struct vp_mapping *map, struct vp_buffer *vdso, struct vp_given_files *given);
/* False if the file names another machine or kernel than this. */
bool vp_perfdata_may_be_local(const struct vp_perfdata_facts *facts);
