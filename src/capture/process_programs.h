/* process_programs.h: the capture programs of single processes, by the key in VP_IN_PROCESS. */
#pragma once

#include "base/map.h"
#include "capture/program.h"

/* Whoever runs such programs. One without steps removes the process's. A program may be dropped for lack of
 * room, so its writer gives it again when a sample lacks its copies. */
struct vp_program_sink {
    void (*set)(void *context, uint64_t key, const struct vp_process_program *program); /* may be NULL */
    void *context;
};

/* All zero is empty. */
struct vp_process_programs {
    struct vp_map by_key;
};

/* False if there are VP_MAX_PROCESS_PROGRAMS already. */
bool vp_process_programs_set(struct vp_process_programs *programs, uint64_t key,
                             const struct vp_process_program *program);
/* NULL if there is none. */
const struct vp_process_program *vp_process_programs_find(const struct vp_process_programs *programs,
                                                          uint64_t key);
void vp_process_programs_free(struct vp_process_programs *programs);
