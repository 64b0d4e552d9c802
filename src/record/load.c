#include "record/load.h"

#include <sched.h>
#include <string.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"

#define INTERVAL (50 * VP_MILLISECOND)
#define LASTING (500 * VP_MILLISECOND) /* longer than it takes to read a new program's files */
/* The part of its time, in percent, for which the recorder must be busy to take on threads, and to keep them.
 */
enum { BUSY = 40, STILL_BUSY = 20, USUAL_THREADS = 8, FIRST = -20 };
enum { CROWD = 16 }; /* runnable threads for each CPU */

struct vp_load vp_load_start(uint64_t now, bool urgent)
{
    bool first = urgent && sched_getscheduler(0) == SCHED_OTHER && getpriority(PRIO_PROCESS, 0) == 0 &&
                 vp_go_first(true);
    return (struct vp_load){now, vp_clock(CLOCK_PROCESS_CPUTIME_ID), .may_go_first = first,
                            .goes_first = first};
}

static bool threads_crowd_the_cpus(void)
{
    VP_FREED char *text = vp_read_text("/proc/loadavg", 256);
    const char *slash = text ? strchr(text, '/') : NULL;
    const char *runnable = slash ? memrchr(text, ' ', (size_t)(slash - text)) : NULL;
    return runnable && strtol(runnable, NULL, 10) > CROWD * sysconf(_SC_NPROCESSORS_ONLN);
}

bool vp_load_judge(struct vp_load *load, uint64_t now, uint64_t cpu, bool (*is_crowded)(void))
{
    load->heavy = 100 * (cpu - load->cpu) / (now - load->since) >= (load->heavy ? STILL_BUSY : BUSY);
    load->heavy_for = load->heavy ? load->heavy_for + (now - load->since) : 0;
    load->since = now;
    load->cpu = cpu;
    return load->may_go_first && (load->heavy_for < LASTING || is_crowded());
}

void vp_load_update(struct vp_load *load, uint64_t now)
{
    if (now - load->since < INTERVAL)
        return;
    bool first = vp_load_judge(load, now, vp_clock(CLOCK_PROCESS_CPUTIME_ID), threads_crowd_the_cpus);
    if (first != load->goes_first && vp_go_first(first))
        load->goes_first = first;
}

unsigned vp_usual_threads(void)
{
    cpu_set_t cpus;
    return sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? (unsigned)VP_MIN(CPU_COUNT(&cpus), USUAL_THREADS)
                                                         : USUAL_THREADS;
}

bool vp_go_first(bool first)
{
    return setpriority(PRIO_PROCESS, 0, first ? FIRST : 0) == 0 &&
           sched_setscheduler(0, SCHED_OTHER | SCHED_RESET_ON_FORK, &(struct sched_param){0}) == 0;
}
