#include "record/load.h"

#include <sched.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "base/memory.h"

#define INTERVAL (50 * VP_MILLISECOND)
/* The part of its time, in percent, for which the recorder must be busy to take on threads, and to keep them.
 */
enum { BUSY = 40, STILL_BUSY = 20, USUAL_THREADS = 8, FIRST = -20 };

struct vp_load vp_load_start(uint64_t now)
{
    return (struct vp_load){now, vp_clock(CLOCK_PROCESS_CPUTIME_ID), false};
}

bool vp_load_is_heavy(struct vp_load *load, uint64_t now)
{
    if (now - load->since >= INTERVAL) {
        struct vp_load next = vp_load_start(now);
        next.heavy = 100 * (next.cpu - load->cpu) / (now - load->since) >= (load->heavy ? STILL_BUSY : BUSY);
        *load = next;
    }
    return load->heavy;
}

unsigned vp_usual_threads(void)
{
    cpu_set_t cpus;
    return sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? (unsigned)VP_MIN(CPU_COUNT(&cpus), USUAL_THREADS)
                                                         : USUAL_THREADS;
}

void vp_go_first(void)
{
    if (sched_getscheduler(0) == SCHED_OTHER && getpriority(PRIO_PROCESS, 0) == 0 &&
        setpriority(PRIO_PROCESS, 0, FIRST) == 0)
        sched_setscheduler(0, SCHED_OTHER | SCHED_RESET_ON_FORK, &(struct sched_param){0});
}

bool vp_goes_first(void)
{
    return getpriority(PRIO_PROCESS, 0) == FIRST;
}
