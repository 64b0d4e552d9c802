/* kernel_survey.h: events for the names in the kernel, its modules and its generated code. Where it can, it
 * asks only for those that samples need. It reads them all once a module changes, or an answer is missing. */
#pragma once

#include "base/map.h"
#include "source/perf/kernel_names.h"

struct vp_kernel_survey {
    uint32_t machine;
    bool generated_code;             /* is surveyed too, for perf will tell when it goes */
    int device_socket, device_count; /* -1 until it starts */
    char *modules;                   /* their names and addresses when last surveyed */
    int64_t device_events;
    uint64_t unsettled_until;
    uint64_t confirmed;            /* when the modules were last known to be as emitted */
    struct vp_kernel_names *names; /* NULL: all have been emitted */
    struct vp_map asked;
};

/* The epoll descriptor becomes readable when a module comes or goes, where the kernel tells us. */
void vp_kernel_survey_start(struct vp_kernel_survey *survey, int poll_fd, bool may_ask,
                            const struct vp_sink *sink);
/* Cheap, unless a module has come or gone. */
void vp_kernel_survey_update(struct vp_kernel_survey *survey, const struct vp_sink *sink);
/* Before each sample: the names that it needs. */
void vp_kernel_survey_name(struct vp_kernel_survey *survey, const struct vp_raw_sample *raw,
                           const struct vp_sink *sink);
void vp_kernel_survey_free(struct vp_kernel_survey *survey);
