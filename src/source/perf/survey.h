/* survey.h: events for what perf does not announce: processes that were already running, and the vDSO's
 * bytes. All zero is ready. */
#pragma once

#include "base/buffer.h"
#include "stream/event.h"

struct vp_survey {
    uint32_t machine;
    struct vp_buffer vdso[2]; /* of 64-bit and of 32-bit processes */
};

/* Its name, threads and executable mappings, as they are now. */
void vp_survey_process(struct vp_survey *survey, uint32_t pid, const struct vp_sink *sink);
/* Completes a mapping of the vDSO with its content. */
void vp_survey_complete_mapping(struct vp_survey *survey, uint32_t tid, struct vp_mapping *map);
void vp_survey_free(struct vp_survey *survey);
