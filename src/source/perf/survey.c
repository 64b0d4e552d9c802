#include "source/perf/survey.h"

#include <fcntl.h>
#include <linux/netlink.h>
#include <sys/auxv.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/proc.h"
#include "base/text.h"
#include "object/symbols.h"
#include "perfabi/programs.h"

/* A module's event comes just before /proc shows the change. */
#define MODULE_SETTLING (500 * VP_MILLISECOND)
enum { PAGE = 4096, MAX_GAP = 1 << 30 /* the largest huge page */ };

void vp_survey_complete_mapping(struct vp_survey *survey, uint32_t tid, struct vp_mapping *map)
{
    if (strcmp(map->path, "[vdso]") != 0 || map->length > VP_MIB)
        return;
    bool narrow = map->start <= UINT32_MAX;
    struct vp_buffer *image = &survey->vdso[narrow];
    if (image->count == 0) {
        /* Ours is the same, if it is of the same width, and cannot exit under us. */
        bool like_ours = narrow == (sizeof(void *) == 4);
        VP_FREED char *path = vp_format("/proc/%u/mem", like_ours ? (uint32_t)getpid() : tid);
        VP_CLOSED int memory = open(path, O_RDONLY | O_CLOEXEC);
        uint8_t *room = vp_buffer_room(image, (size_t)map->length);
        if (vp_read_at(memory, like_ours ? getauxval(AT_SYSINFO_EHDR) : map->start, room,
                       (size_t)map->length) &&
            memcmp(room, "\177ELF", 4) == 0)
            image->count = (size_t)map->length;
    }
    if (image->count == map->length) {
        map->content = image->at;
        map->offset = 0;
    }
}

static void emit_mapping(struct vp_survey *survey, struct vp_event *event,
                         const struct vp_proc_region *region, const struct vp_sink *sink)
{
    event->kind = VP_EVENT_MAP;
    event->map = (struct vp_mapping){.start = region->start,
                                     .length = region->end - region->start,
                                     .offset = region->offset,
                                     .path = region->path,
                                     .device = region->device,
                                     .inode = region->inode};
    vp_survey_complete_mapping(survey, event->tid, &event->map);
    vp_emit(sink, event);
}

static bool survey_mappings(struct vp_survey *survey, struct vp_event *event, const struct vp_sink *sink)
{
    VP_FREED char *text = vp_proc_maps(event->pid, event->tid);
    if (!text || !*text)
        return false;
    struct vp_proc_region region, last = {0};
    for (char *rest = text; vp_proc_next_region(&rest, &region); last = region) {
        if (region.permissions[2] != 'x')
            continue;
        /* Code that follows a file's mapping may be a copy of its next part: see copied_text.h. */
        if (last.inode && region.start - last.end < MAX_GAP && last.permissions[1] != 'w' &&
            (!region.inode || (region.inode != last.inode && vp_ends_with(region.path, " (deleted)")))) {
            last.offset += region.start - last.start;
            last.start = region.start;
            last.end = region.end;
            emit_mapping(survey, event, &last, sink);
        }
        emit_mapping(survey, event, &region, sink);
    }
    return true;
}

void vp_survey_process(struct vp_survey *survey, uint32_t pid, const struct vp_sink *sink)
{
    struct vp_proc_status status;
    if (!vp_proc_status(pid, pid, &status))
        return;
    struct vp_event event = {.kind = VP_EVENT_EXEC,
                             .machine = survey->machine,
                             .time = vp_now(),
                             .surveyed = true,
                             .pid = pid,
                             .tid = pid,
                             .name = status.name};
    vp_emit(sink, &event);
    vp_ids threads = {0};
    vp_proc_threads(pid, &threads);
    bool mapped = false;
    VP_EACH (tid, &threads) {
        event.tid = *tid;
        if (*tid != pid && vp_proc_status(pid, *tid, &status)) {
            event.kind = VP_EVENT_NAME;
            event.name = status.name;
            vp_emit(sink, &event);
        }
        /* A main thread that has exited shows no mappings, while the others still do. */
        mapped = mapped || survey_mappings(survey, &event, sink);
    }
    vp_vec_free(&threads);
}

/* /proc/modules less what changes all the time: "NAME SIZE 0xADDRESS" on each line. */
static char *read_modules(void)
{
    VP_FREED char *text = vp_read_text("/proc/modules", 16 * VP_MIB);
    struct vp_buffer kept = {0};
    for (char *rest = text, *line; (line = vp_next_line(&rest));) {
        const char *size = strchr(line, ' '), *after_size = size ? strchr(size + 1, ' ') : NULL;
        const char *address = after_size ? strstr(after_size, " 0x") : NULL;
        if (!address)
            continue;
        vp_buffer_put(&kept, line, (size_t)(after_size - line));
        vp_buffer_put(&kept, address, 1 + strcspn(address + 1, " "));
        vp_buffer_put(&kept, "\n", 1);
    }
    return vp_buffer_text(&kept);
}

/* Kallsyms lists it under made-up modules. What is no program takes a page, or less. */
static void survey_generated_code(const struct vp_survey *survey, char *symbols, const struct vp_sink *sink)
{
    struct vp_map sizes = {0};
    vp_program_sizes(&sizes);
    for (char *rest = symbols, *text; (text = vp_next_line(&rest));) {
        struct vp_kallsyms_line line;
        if (!(vp_ends_with(text, "[bpf]") || strstr(text, "[__builtin__")) ||
            !vp_kallsyms_parse_line(text, &line) || !line.address)
            continue;
        uint64_t size = vp_starts_with(line.name, "bpf_prog_") ? vp_map_get(&sizes, line.address)
                                                               : PAGE - line.address % PAGE;
        vp_emit(sink, &(struct vp_event){
                          .kind = VP_EVENT_RANGE,
                          .machine = survey->machine,
                          .range = {line.address, line.address + size, line.name, .from_kernel = true}});
    }
    vp_map_free(&sizes);
}

void vp_survey_watch_modules(struct vp_survey *survey, int poll_fd)
{
    VP_CLOSED int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_KOBJECT_UEVENT);
    struct sockaddr_nl from_kernel = {.nl_family = AF_NETLINK, .nl_groups = 1};
    if (fd > 0 && bind(fd, (struct sockaddr *)&from_kernel, sizeof from_kernel) == 0 &&
        epoll_ctl(poll_fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}) == 0)
        survey->device_socket = vp_fd_move(&fd);
}

/* Loading or removing a module is a device event, and their count is far cheaper to read than the list. */
static bool modules_have_changed(struct vp_survey *survey)
{
    for (char byte; survey->device_socket && recv(survey->device_socket, &byte, 1, 0) >= 0;) {
    }
    uint64_t now = vp_now();
    int64_t device_events = vp_read_number("/sys/kernel/uevent_seqnum", -1);
    if (device_events != survey->device_events)
        survey->unsettled_until = now + MODULE_SETTLING;
    survey->device_events = device_events;
    VP_FREED char *modules = now < survey->unsettled_until ? read_modules() : NULL;
    if (!survey->modules || (modules && strcmp(modules, survey->modules) != 0))
        return true;
    survey->confirmed = now;
    return false;
}

void vp_survey_kernel(struct vp_survey *survey, const struct vp_sink *sink)
{
    if (!modules_have_changed(survey))
        return;
    bool first = !survey->modules;
    VP_FREED char *before = read_modules();
    uint64_t noticed = vp_now();
    /* This is slow, and the modules come last. */
    VP_FREED char *symbols = vp_read_text("/proc/kallsyms", 256 * VP_MIB);
    survey->confirmed = vp_now();
    free(survey->modules);
    survey->modules = read_modules();
    vp_emit(sink, &(struct vp_event){.kind = VP_EVENT_KERNEL,
                                     .machine = survey->machine,
                                     .time = strcmp(before, survey->modules) == 0 ? noticed : vp_now(),
                                     .kernel = {symbols ? symbols : "", survey->modules}});
    if (first && symbols && survey->generated_code)
        survey_generated_code(survey, symbols, sink);
}

void vp_survey_free(struct vp_survey *survey)
{
    vp_buffer_free(&survey->vdso[0]);
    vp_buffer_free(&survey->vdso[1]);
    free(survey->modules);
    if (survey->device_socket)
        close(survey->device_socket);
}
