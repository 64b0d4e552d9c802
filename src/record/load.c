#include "record/load.h"

#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"

#define INTERVAL (50 * VP_MILLISECOND)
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

static bool is_crowded(void)
{
    char text[128] = "";
    VP_CLOSED int fd = open("/proc/loadavg", O_RDONLY | O_CLOEXEC);
    char *slash = fd >= 0 && read(fd, text, sizeof text - 1) > 0 ? strchr(text, '/') : NULL;
    const char *runnable = slash ? memrchr(text, ' ', (size_t)(slash - text)) : NULL;
    return runnable && strtol(runnable, NULL, 10) > CROWD * sysconf(_SC_NPROCESSORS_ONLN);
}

void vp_load_update(struct vp_load *load, uint64_t now)
{
    if (now - load->since < INTERVAL)
        return;
    uint64_t cpu = vp_clock(CLOCK_PROCESS_CPUTIME_ID);
    load->heavy = 100 * (cpu - load->cpu) / (now - load->since) >= (load->heavy ? STILL_BUSY : BUSY);
    load->since = now;
    load->cpu = cpu;
    load->was_heavy |= load->heavy;
    bool first = load->may_go_first && (!load->was_heavy || is_crowded());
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

bool vp_goes_first(void)
{
    return getpriority(PRIO_PROCESS, 0) == FIRST;
}
