/* replay_host FILE [LIST OUT]: names the samples in a log of record --save-events again, and prints their
 * stacks. With a LIST such as ",3,17,", it also writes a log that has only those samples, and nothing of the
 * machine but the names of its kernel's functions. Its program is then looked for in the working folder. */
#include <fcntl.h>
#include <sys/mman.h>

#include "base/file.h"
#include "base/text.h"
#include "host/tracker.h"
#include "stream/event_log.h"
#include "tools/stack_line.h"

#define MAGIC_OF_ANY_RELEASE "virtprof events\n"

static void keep(struct vp_buffer *log, struct vp_event event)
{
    VP_FREED char *path = NULL;
    if (event.kind == VP_EVENT_MAP && event.map.path[0] != '/')
        return;
    if (event.kind == VP_EVENT_MAP)
        event.map.path = path = vp_format("/proc/self/cwd/%s", vp_base_name(event.map.path));
    if (event.kind == VP_EVENT_KERNEL)
        event.kernel.modules = "";
    if (event.kind <= VP_EVENT_KERNEL || event.kind == VP_EVENT_KERNEL_FUNCTION)
        vp_event_log_encode(log, &event);
}

int main(int argc, char **argv)
{
    static struct vp_event_log_room room;
    struct stat status;
    int fd = argc == 2 || argc == 4 ? vp_open_regular(argv[1], &status) : -1;
    if (fd < 0)
        return 2;
    struct vp_cursor file = vp_cursor_on(mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, fd, 0),
                                         (size_t)status.st_size);
    while (vp_cursor_u8(&file) != '\n' && !file.bad) {
    }
    struct vp_tracker *tracker = vp_tracker_new(&(struct vp_tracker_options){0});
    VP_SCOPED(vp_buffer_free) struct vp_buffer log = {0};
    vp_buffer_put(&log, MAGIC_OF_ANY_RELEASE, strlen(MAGIC_OF_ANY_RELEASE));
    struct vp_event event;
    for (size_t number = 0; vp_cursor_left(&file) > 0 && vp_event_log_decode(&file, &event, &room);) {
        struct vp_sample sample;
        bool is_sample = event.kind == VP_EVENT_RAW_SAMPLE;
        if (argc == 4 && (!is_sample || is_listed(argv[2], number)))
            keep(&log, event);
        if (is_sample) {
            vp_tracker_resolve(tracker, &event, NULL, &sample);
            print_stack_line(number++, &sample);
        } else if (event.kind <= VP_EVENT_KERNEL || event.kind == VP_EVENT_KERNEL_FUNCTION) {
            vp_tracker_apply(tracker, &event);
        }
    }
    vp_tracker_free(tracker);
    VP_CLOSED int out = argc == 4 ? open(argv[3], O_WRONLY | O_CREAT | O_TRUNC, 0644) : -1;
    return file.bad || (argc == 4 && !vp_write_all(out, log.at, log.count));
}
