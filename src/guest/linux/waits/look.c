#include "guest/linux/waits/look.h"

#include "base/cursor.h"
#include "guest/linux/task.h"

enum {
    INTERRUPTIBLE = 1,
    UNINTERRUPTIBLE = 2,
    STOPPED = 4,
    TRACED = 8,
    PARKED = 0x40, /* before Linux 4.14, this was DEAD */
    DEAD = 0x80,
    NO_LOAD = 0x400,
    LOCK_OR_FROZEN = 0x9000,
    LOOK_BYTES = 8192,
};

bool vp_waits_readable(const struct vp_kernel *kernel)
{
    static const enum vp_field needed[] = {VP_F_TASK_LINK,      VP_F_TASK_THREAD_LINK, VP_F_TASK_SIGNAL,
                                           VP_F_SIGNAL_THREADS, VP_F_TASK_STATE,       VP_F_TASK_SAVED_SP,
                                           VP_F_TASK_YIELDS,    VP_F_TASK_PREEMPTIONS, VP_F_TASK_START};
    for (size_t i = 0; i < VP_COUNT(needed); i++)
        if (!vp_has(kernel, needed[i]) || vp_offset(kernel, needed[i]) > VP_MAX_STRUCT - 8)
            return false;
    return kernel->root_is_own && kernel->at.first_task && vp_tasks_readable(kernel);
}

static char letter_of(uint64_t state)
{
    return state & DEAD                                 ? 0
           : state & PARKED                             ? 'P'
           : state & TRACED                             ? 't'
           : state & STOPPED                            ? 'T'
           : state & NO_LOAD                            ? 'I'
           : state & (UNINTERRUPTIBLE | LOCK_OR_FROZEN) ? 'D'
           : state & INTERRUPTIBLE                      ? 'S'
                                                        : 'R';
}

static uint64_t cpu_count(const struct vp_kernel *kernel)
{
    uint64_t count = 1;
    if (kernel->at.cpu_count)
        vp_space_number(&kernel->space, kernel->at.cpu_count, 4, &count);
    return VP_MIN(count, (uint64_t)VP_MAX_VCPUS);
}

static bool is_on_cpu(const struct vp_kernel *kernel, uint64_t task)
{
    if (vp_has(kernel, VP_F_TASK_ON_CPU))
        return vp_peek(kernel, task, VP_F_TASK_ON_CPU) != 0;
    for (uint64_t cpu = cpu_count(kernel); cpu-- > 0;)
        if (vp_peek_word(kernel, vp_per_cpu(kernel, cpu, kernel->at.current_task)) == task)
            return true;
    return false;
}

struct vp_look vp_look_at(const struct vp_kernel *kernel, uint64_t task)
{
    enum { STATE, ON_CPU, YIELDS, PREEMPTIONS, START, FIELDS };
    static const enum vp_field fields[FIELDS] = {VP_F_TASK_STATE, VP_F_TASK_ON_CPU, VP_F_TASK_YIELDS,
                                                 VP_F_TASK_PREEMPTIONS, VP_F_TASK_START};
    const struct vp_place *of = kernel->layout.of;
    uint8_t bytes[LOOK_BYTES];
    uint64_t values[FIELDS];
    size_t length = 0;
    for (size_t i = 0; i < FIELDS; i++)
        length = VP_MAX(length, (size_t)of[fields[i]].offset + of[fields[i]].size);
    length = VP_MIN(length, sizeof bytes);
    if (!vp_space_read(&kernel->space, task, bytes, length))
        return (struct vp_look){0};
    for (size_t i = 0; i < FIELDS; i++) {
        const struct vp_place *place = &of[fields[i]];
        values[i] = place->offset + place->size <= length
                        ? vp_load(bytes + place->offset, VP_MIN(place->size, 8u))
                        : vp_peek(kernel, task, fields[i]);
    }
    bool on_cpu = vp_has(kernel, VP_F_TASK_ON_CPU) ? values[ON_CPU] != 0 : is_on_cpu(kernel, task);
    return (struct vp_look){values[YIELDS] + values[PREEMPTIONS], values[START],
                            (uint32_t)letter_of(values[STATE]), on_cpu};
}

/* A task counts its switch before it leaves the CPU. So one that has run is still there, or has a new count.
 */
bool vp_has_stood_still(const struct vp_kernel *kernel, uint64_t task, const struct vp_look *look)
{
    vp_ram_forget(kernel->space.ram);
    if (is_on_cpu(kernel, task))
        return false;
    vp_ram_forget(kernel->space.ram);
    return vp_peek(kernel, task, VP_F_TASK_YIELDS) + vp_peek(kernel, task, VP_F_TASK_PREEMPTIONS) ==
               look->switches &&
           vp_peek(kernel, task, VP_F_TASK_START) == look->start_time;
}

uint64_t vp_scheduler_clock(const struct vp_kernel *kernel)
{
    uint64_t latest = 0;
    for (uint64_t cpu = kernel->at.run_queues ? cpu_count(kernel) : 0; cpu-- > 0;) {
        uint64_t clock = vp_peek(kernel, vp_per_cpu(kernel, cpu, kernel->at.run_queues), VP_F_QUEUE_CLOCK);
        latest = VP_MAX(latest, clock);
    }
    return latest;
}

/* A task's time stamp is by a clock of its CPU that leaves out interrupts and steal, and stops while that is
 * idle. */
uint64_t vp_time_waited(const struct vp_kernel *kernel, uint64_t task, uint64_t clock)
{
    uint64_t ran = vp_peek(kernel, task, VP_F_TASK_LAST_RAN), cpu = vp_peek(kernel, task, VP_F_TASK_CPU);
    if (!clock || !ran || cpu >= cpu_count(kernel))
        return 0;
    uint64_t queue = vp_per_cpu(kernel, cpu, kernel->at.run_queues);
    uint64_t for_tasks = vp_peek(kernel, queue, VP_F_QUEUE_TASK_CLOCK),
             own = vp_peek(kernel, queue, VP_F_QUEUE_CLOCK);
    uint64_t waited = for_tasks - VP_MIN(ran, for_tasks) + (clock - VP_MIN(own, clock));
    return VP_MIN(waited, clock);
}
