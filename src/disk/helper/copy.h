/* copy.h: carries out one order on the file systems that were found. */
#pragma once

#include "disk/helper/survey.h"

/* `out` is an empty file. */
struct vp_disk_answer vp_disk_copy(const struct vp_survey *survey, const struct vp_disk_order *order,
                                   int out);
