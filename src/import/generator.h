/* generator.h: an imported recording's processes as generators of code. They have gone, but may have left
 * their perf maps behind: in a folder of the search, or in /tmp if the recording was made here. A map has no
 * times, so an address that it gives to two functions stays unnamed. */
#pragma once

#include "process/generator.h"

/* `job` is a struct vp_import_job. */
struct vp_generator *vp_imported_generator_new(void *job, uint32_t pid);
