/* generator.h: names for generated code in an imported recording, from the perf-PID.map files that its
 * processes left behind: in a folder of the search, or in /tmp if it was recorded here. All zero is empty. */
#pragma once

#include "base/map.h"
#include "source/importer.h"

struct vp_imported_jits {
    struct vp_map by_pid;
    size_t bytes;
};

/* A map has no times, so an address that it gives to two functions stays unnamed. */
void vp_imported_jit_name(struct vp_imported_jits *jits, const struct vp_import_job *job, uint32_t pid,
                          struct vp_frame *frame);
void vp_imported_jits_free(struct vp_imported_jits *jits);
