/* rewrite.h: writes a profile that is in memory, with the names found since, alone or as part of another. */
#pragma once

#include "query/profile.h"
#include "store/writer.h"

/* All zero leaves everything as it is. */
struct vp_renumbering {
    const uint32_t *machines, *counters; /* by old number */
    uint64_t time_shift;                 /* added, and may wrap */
    const uint64_t *images;              /* serials, by old index */
};

/* All but the begin, machine, counter and end records. */
void vp_profile_write_content(struct vp_writer *writer, const struct vp_profile *profile,
                              const struct vp_renumbering *renumbering);
/* A descriptor of a file in memory, at its start, that holds it all; or -1. It ends as the profile does. */
int vp_profile_copy(const struct vp_profile *profile, bool compress, struct vp_err *err);
