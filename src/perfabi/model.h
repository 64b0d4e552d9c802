/* model.h: the names of one model of CPU's events, from libpfm4. That is loaded on demand, since its tables
 * are large; without it, or on a CPU that is too new for it, there are no such names. */
#pragma once

#include "perfabi/counter.h"

/* Sets the class and variants. */
bool vp_model_find(const char *name, struct vp_perf_counter *out);
void vp_model_names(vp_name_visitor *visit, void *context);
