/* exits.h: guests' exits to their host, added up by reason and by the function that caused them. */
#pragma once

#include "query/select.h"

struct vp_exit_site {
    const char *process, *image, *symbol; /* labels */
    uint64_t samples;
    uint64_t count; /* an estimate: its share, by the samples, of the reason's exits */
};

struct vp_exit_reason {
    uint32_t machine;
    const char *name;
    uint64_t count, duration;
    VP_VEC(struct vp_exit_site) sites; /* most frequent first */
};

struct vp_exit_table {
    VP_VEC(struct vp_exit_reason) reasons; /* by machine, then most frequent first */
};

/* Only the filter's machines and times apply. */
struct vp_exit_table vp_exit_table_build(const struct vp_selection *selection,
                                         const struct vp_filter *filter);
void vp_exit_table_free(struct vp_exit_table *table);
