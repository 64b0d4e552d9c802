/* identity.h: decides whether a file of this machine is the one that a perf.data file mapped. perf trusts a
 * path when it has no build id, and then gives the names of whatever is there now. */
#pragma once

#include "source/by_path.h"
#include "source/perfdata/facts.h"

/* Gives the mapping its build id, if the file has one for it; else see vp_identify_by_path. For the vDSO it
 * sets `content`, which lies in *vdso. */
void vp_perfdata_identify(struct vp_perfdata_facts *facts, const struct vp_import_job *job,
                          struct vp_mapping *map, struct vp_buffer *vdso, struct vp_given_files *given);
/* False if the file names another machine or kernel than this. */
bool vp_perfdata_may_be_local(const struct vp_perfdata_facts *facts);
