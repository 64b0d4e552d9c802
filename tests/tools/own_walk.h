/* own_walk.h: unwinds a process of this machine that a test has surveyed, and gives the frames' addresses. */
#pragma once

#include "host/tasks.h"
#include "process/walk.h"

struct own_space {
    struct vp_address_space base;
    const struct vp_process *process;
};

static inline struct vp_region *own_region_at(struct vp_address_space *space, uint64_t address)
{
    return vp_process_region(((struct own_space *)space)->process, address);
}

/* A frame in a file has an offset, which is turned back into the address at which the process has it. */
static inline void walk_own_process(struct vp_tasks *tasks, uint32_t pid,
                                    const struct vp_registers *registers, const struct vp_stack_window *stack,
                                    struct vp_trace *out)
{
    static const struct vp_address_space_ops ops = {.region_at = own_region_at};
    static struct vp_walker *walker;
    static vp_frames frames;
    walker = walker ? walker : vp_walker_new(vp_sites_new(12));
    struct own_space space = {{.ops = &ops}, vp_tasks_thread(tasks, pid, pid)->process};
    frames.count = 0;
    out->end = vp_walk_stack(walker, &space.base, registers, stack, &frames);
    out->depth = frames.count;
    for (size_t i = 0; i < frames.count; i++) {
        out->address[i] = frames.at[i].address;
        VP_EACH (region, &space.process->regions)
            if (region->file && &region->file->image == frames.at[i].image &&
                frames.at[i].address - region->offset < region->end - region->start)
                out->address[i] = frames.at[i].address - region->offset + region->start;
    }
}
