/* hot_spots.h: the worth of the selected samples by place within each function whose frames pass the filter.
 */
#pragma once

#include "query/select.h"

struct vp_spot {
    uint64_t offset; /* from the function's start */
    double self, calls;
    uint32_t frame;
};

/* One function in one build, or for generated code in one process. */
struct vp_hot_function {
    uint32_t frame;               /* any of its own */
    uint32_t pid;                 /* VP_NO_TASK unless it is generated code */
    double self, calls;           /* samples taken in it; and in what it calls, once for each call site */
    VP_VEC(struct vp_spot) spots; /* in order */
};

typedef VP_VEC(struct vp_hot_function) vp_hot_functions;

/* Most samples first. */
vp_hot_functions vp_find_hot_functions(const struct vp_selection *selection);
void vp_hot_functions_free(vp_hot_functions *functions);
/* Is that frame, seen in that process, in this function? */
bool vp_hot_function_holds(const struct vp_profile *profile, const struct vp_hot_function *function,
                           uint32_t frame, uint32_t pid);
