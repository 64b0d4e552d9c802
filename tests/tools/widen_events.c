/* widen_events CPUS EVENT_LOG >WIDE: the events of a machine on each of whose CPUs the event log's processes
 * run. The copies have their own ids, and are out of step, so that the forks of one fall among the samples of
 * others.
 */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "stream/event_log.h"

enum { MOST_CPUS = 1024, ID_STEP = 1000003 };

struct copy {
    struct vp_cursor event_log;
    uint32_t wait; /* turns before its first event */
};

static bool is_of_task(const struct vp_event *event)
{
    return event->kind <= VP_EVENT_NAME;
}

static void move_to(struct vp_event *event, uint32_t cpu)
{
    event->pid += cpu * ID_STEP;
    event->tid += cpu * ID_STEP;
    event->time += cpu * VP_MILLISECOND;
    if (event->kind == VP_EVENT_RAW_SAMPLE)
        event->raw.cpu = cpu;
    if (event->kind == VP_EVENT_FORK) {
        event->parent.pid += cpu * ID_STEP;
        event->parent.tid += cpu * ID_STEP;
    }
}

int main(int argc, char **argv)
{
    static struct copy copies[MOST_CPUS];
    static struct vp_event_log_room room;
    struct stat status = {0};
    uint64_t cpus = 0;
    VP_CLOSED int fd =
        argc == 3 && vp_parse_number(argv[1], 1, MOST_CPUS, &cpus) ? vp_open_regular(argv[2], &status) : -1;
    const void *bytes = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (bytes == MAP_FAILED) {
        fputs("usage: widen_events CPUS EVENT_LOG >WIDE\n", stderr);
        return 2;
    }
    for (uint32_t cpu = 0; cpu < cpus; cpu++) {
        copies[cpu] = (struct copy){vp_cursor_on(bytes, (size_t)status.st_size), cpu};
        vp_cursor_take(&copies[cpu].event_log, strlen(VP_EVENT_LOG_MAGIC));
    }
    VP_SCOPED(vp_buffer_free) struct vp_buffer out = {0};
    vp_buffer_put(&out, VP_EVENT_LOG_MAGIC, strlen(VP_EVENT_LOG_MAGIC));
    for (bool more = true; more; out.count = 0) {
        more = false;
        for (uint32_t cpu = 0; cpu < cpus; cpu++) {
            struct vp_event event;
            if (copies[cpu].wait > 0) {
                copies[cpu].wait--;
                more = true;
            } else if (vp_event_log_decode(&copies[cpu].event_log, &event, &room)) {
                if (event.kind == VP_EVENT_MACHINE)
                    event.description.cpus = (uint32_t)cpus;
                if (is_of_task(&event))
                    move_to(&event, cpu);
                if (is_of_task(&event) || cpu == 0)
                    vp_event_log_encode(&out, &event);
                more = true;
            }
        }
        if (!vp_write_all(STDOUT_FILENO, out.at, out.count))
            return 1;
    }
    return 0;
}
