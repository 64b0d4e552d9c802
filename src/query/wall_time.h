/* wall_time.h: where the wall time of each guest's vCPUs went. */
#pragma once

#include "query/profile.h"
#include "stream/standstill.h"

struct vp_wall_cause {
    const char *name; /* printable, without its brackets */
    enum vp_wall_part part;
    double seconds;
};

struct vp_wall_time {
    double total; /* 0 for a host, and for a guest whose samples do not cover its time */
    double seconds[VP_WALL_PARTS];
    double percent[VP_WALL_PARTS];       /* in whole tenths, which add up to 100 */
    VP_VEC(struct vp_wall_cause) causes; /* by part, then longest first */
};

struct vp_wall_times {
    VP_VEC(struct vp_wall_time) machines;
    struct vp_intern names;
};

/* Of the samples in [from, to]. */
struct vp_wall_times vp_wall_times_build(const struct vp_profile *profile, uint64_t from, uint64_t to);
void vp_wall_times_free(struct vp_wall_times *times);
