/* survey.h: finds the file systems on a guest's disks, in partitions and logical volumes too. */
#pragma once

#include "disk/helper/file_system.h"
#include "disk/helper/volumes.h"

/* All zero but `sketch` is empty. */
struct vp_survey {
    int sketch; /* a file in memory, for libblkid, which reads nothing else */
    VP_VEC(struct vp_file_system) file_systems;
    VP_VEC(struct vp_physical_volume) physical_volumes;
    size_t volumes;
    struct vp_err trouble; /* the likeliest reason for a file system not to be among those */
    unsigned trouble_rank;
};

/* `disk` is NULL if it could not be opened. The name is borrowed. */
void vp_survey_add_disk(struct vp_survey *survey, const char *name, const struct vp_bytes *disk);
/* After the last disk. */
void vp_survey_finish(struct vp_survey *survey);
