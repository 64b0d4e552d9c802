#include "capture/process_programs.h"

#include "base/memory.h"

bool vp_process_programs_set(struct vp_process_programs *programs, uint64_t key,
                             const struct vp_process_program *program)
{
    free(vp_map_get_pointer(&programs->by_key, key));
    vp_map_remove(&programs->by_key, key);
    if (program->count == 0)
        return true;
    if (programs->by_key.count == VP_MAX_PROCESS_PROGRAMS)
        return false;
    struct vp_process_program *kept = vp_new(struct vp_process_program);
    *kept = *program;
    vp_map_put_pointer(&programs->by_key, key, kept);
    return true;
}

const struct vp_process_program *vp_process_programs_find(const struct vp_process_programs *programs,
                                                          uint64_t key)
{
    return vp_map_get_pointer(&programs->by_key, key);
}

void vp_process_programs_free(struct vp_process_programs *programs)
{
    size_t position = 0;
    for (void *program; (program = vp_map_next_pointer(&programs->by_key, &position));)
        free(program);
    vp_map_free(&programs->by_key);
}
