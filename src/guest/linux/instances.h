/* instances.h: which of a guest's processes run a runtime. Nothing tells us when one starts, so a process is
 * searched when a sample gives reason to. */
#pragma once

#include "guest/linux/task.h"
#include "guest/options.h"
#include "process/instance.h"

struct vp_linux_instances;

struct vp_linux_instances *vp_linux_instances_new(const struct vp_kernel *kernel,
                                                  const struct vp_guest_options *options);
void vp_linux_instances_free(struct vp_linux_instances *all);
/* Forgets the processes that have ended. It voids the last sample's frames. */
void vp_linux_instances_tend(struct vp_linux_instances *all, uint64_t time);

/* A process, for as long as it runs one program. */
struct vp_linux_process {
    uint64_t mm, leader, execs, pid;
};

static inline struct vp_linux_process vp_linux_process_of(const struct vp_guest_task *task)
{
    return (struct vp_linux_process){task->identity.mm, task->leader, task->identity.execs, task->pid};
}

/* NULL if it has none that is known. */
struct vp_instance *vp_linux_instance_of(const struct vp_linux_instances *all,
                                         struct vp_linux_process process);
/* False if it was searched in vain a short while ago. */
bool vp_linux_may_search(const struct vp_linux_instances *all, struct vp_linux_process process,
                         uint64_t time);
/* Gives it the runtime of the first region that has one, or NULL. */
struct vp_instance *vp_linux_attach(struct vp_linux_instances *all, struct vp_linux_process process,
                                    const struct vp_region *regions, size_t count);
/* Says that all its mappings were looked at. */
void vp_linux_searched(struct vp_linux_instances *all, struct vp_linux_process process, uint64_t time);
