/* In place of model.c, in the agent: it samples only cycles, and a static program is not to load libraries.
 */
#include "perfabi/model.h"

bool vp_model_find(const char *name, struct vp_perf_counter *out)
{
    (void)name, (void)out;
    return false;
}

void vp_model_names(vp_name_visitor *visit, void *context)
{
    (void)visit, (void)context;
}
