/* survey.h: events for what perf does not announce: processes that were already running, the vDSO's
 * bytes, and the kernel's symbols. All zero is ready. */
#pragma once

#include "base/buffer.h"
#include "stream/event.h"

struct vp_survey {
    uint32_t machine;
    struct vp_buffer vdso[2]; /* of 64-bit and of 32-bit processes */
    char *modules;            /* their names and addresses when last surveyed */
    int64_t device_events;
    uint64_t unsettled_until;
    uint64_t confirmed;  /* when the modules were last known to be as emitted */
    int device_socket;   /* 0: none */
    bool generated_code; /* the kernel's is surveyed too, for perf will tell when it goes */
};

/* Its name, threads and executable mappings, as they are now. */
void vp_survey_process(struct vp_survey *survey, uint32_t pid, const struct vp_sink *sink);
/* Completes a mapping of the vDSO with its content. */
void vp_survey_complete_mapping(struct vp_survey *survey, uint32_t tid, struct vp_mapping *map);
/* The kernel's symbols: the first time, and then if a module has come or gone. Cheap otherwise. */
void vp_survey_kernel(struct vp_survey *survey, const struct vp_sink *sink);
/* Makes the epoll descriptor readable when a module comes or goes, where the kernel tells us. */
void vp_survey_watch_modules(struct vp_survey *survey, int poll_fd);
void vp_survey_free(struct vp_survey *survey);
