/* programs.h: the BPF programs that others have loaded. Without root there seem to be none. */
#pragma once

#include "base/map.h"

#include <stdbool.h>

/* Adds the size of each compiled function, by its address: kallsyms has no sizes. */
void vp_program_sizes(struct vp_map *sizes);
/* Is there one of the kinds during which the kernel runs no program of ours, and drops its sample? */
bool vp_tracing_programs_loaded(void);
