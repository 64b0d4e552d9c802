#include "guest/linux/instances.h"

#include "base/clock.h"

#define FIRST_PERIOD (200 * VP_MILLISECOND)
#define LAST_PERIOD (10 * VP_SECOND)
enum { MAX_PROCESSES = VP_MAX_PROCESS_PROGRAMS / 2 };

struct known {
    struct vp_linux_process process;
    struct vp_instance *instance;
    uint64_t next_search, period;
};

struct vp_linux_instances {
    const struct vp_kernel *kernel;
    struct vp_instances *instances;
    VP_VEC(struct known) known; /* oldest first */
    struct vp_map by_mm;        /* to an index + 1 */
    uint64_t next_tending;
};

struct vp_linux_instances *vp_linux_instances_new(const struct vp_kernel *kernel,
                                                  const struct vp_guest_options *options)
{
    struct vp_linux_instances *all = vp_new(struct vp_linux_instances);
    all->kernel = kernel;
    all->instances = vp_instances_new(&options->names, options->programs);
    return all;
}

void vp_linux_instances_free(struct vp_linux_instances *all)
{
    VP_EACH (known, &all->known)
        vp_instance_release(known->instance);
    vp_instances_free(all->instances);
    vp_vec_free(&all->known);
    vp_map_free(&all->by_mm);
    free(all);
}

static struct known *find(const struct vp_linux_instances *all, struct vp_linux_process process)
{
    uint64_t number = vp_map_get(&all->by_mm, process.mm);
    struct known *known = number ? &all->known.at[number - 1] : NULL;
    return known && memcmp(&known->process, &process, sizeof process) == 0 ? known : NULL;
}

static struct known *find_or_add(struct vp_linux_instances *all, struct vp_linux_process process)
{
    if (!find(all, process)) {
        vp_vec_push(&all->known, (struct known){.process = process});
        vp_map_put(&all->by_mm, process.mm, all->known.count);
    }
    return find(all, process);
}

static bool lives(const struct vp_kernel *kernel, struct vp_linux_process process)
{
    return (uint32_t)vp_peek(kernel, process.leader, VP_F_TASK_PID) == process.pid &&
           vp_peek(kernel, process.leader, VP_F_TASK_EXECS) == process.execs &&
           vp_peek(kernel, process.leader, VP_F_TASK_MM) == process.mm;
}

void vp_linux_instances_tend(struct vp_linux_instances *all, uint64_t time)
{
    if (all->known.count == 0 || (time < all->next_tending && all->known.count <= MAX_PROCESSES))
        return;
    all->next_tending = time + VP_SECOND;
    size_t kept = 0, crowded = all->known.count > MAX_PROCESSES ? MAX_PROCESSES / 4 : 0;
    vp_map_free(&all->by_mm);
    VP_EACH (known, &all->known) {
        if (known < all->known.at + crowded || !lives(all->kernel, known->process)) {
            vp_instance_release(known->instance);
            continue;
        }
        all->known.at[kept++] = *known;
        vp_map_put(&all->by_mm, known->process.mm, kept);
    }
    all->known.count = kept;
}

struct vp_instance *vp_linux_instance_of(const struct vp_linux_instances *all,
                                         struct vp_linux_process process)
{
    const struct known *known = find(all, process);
    return known ? known->instance : NULL;
}

bool vp_linux_may_search(const struct vp_linux_instances *all, struct vp_linux_process process, uint64_t time)
{
    const struct known *known = find(all, process);
    return !known || time >= known->next_search;
}

struct vp_instance *vp_linux_attach(struct vp_linux_instances *all, struct vp_linux_process process,
                                    const struct vp_region *regions, size_t count)
{
    struct vp_instance *instance = vp_linux_instance_of(all, process);
    for (size_t i = 0; i < count && !instance; i++)
        if ((instance = vp_instance_new(all->instances, &regions[i], process.mm, (uint32_t)process.pid)))
            find_or_add(all, process)->instance = instance;
    return instance;
}

void vp_linux_searched(struct vp_linux_instances *all, struct vp_linux_process process, uint64_t time)
{
    struct known *known = find_or_add(all, process);
    known->period = VP_MAX(FIRST_PERIOD, VP_MIN(2 * known->period, LAST_PERIOD));
    known->next_search = time + known->period;
}
