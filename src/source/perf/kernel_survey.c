#include "source/perf/kernel_survey.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/socket.h"
#include "base/text.h"
#include "object/symbols.h"
#include "perfabi/programs.h"

/* A module's event comes just before /proc shows the change. */
#define MODULE_SETTLING (500 * VP_MILLISECOND)
#define PROGRAM_PREFIX "bpf_prog_"
enum { PAGE = 4096, MAX_ASKED = 1 << 17 };

/* /proc/modules less what changes all the time: "NAME SIZE 0xADDRESS" on each line. */
static char *read_modules(void)
{
    VP_FREED char *text = vp_read_text("/proc/modules", 16 * VP_MIB);
    struct vp_buffer kept = {0};
    for (char *rest = text, *line; (line = vp_next_line(&rest));) {
        const char *size = strchr(line, ' '), *after_size = size ? strchr(size + 1, ' ') : NULL;
        const char *address = after_size ? strstr(after_size, " 0x") : NULL;
        if (address)
            vp_buffer_printf(&kept, "%.*s %.*s\n", (int)(after_size - line), line,
                             (int)strcspn(address + 1, " "), address + 1);
    }
    return vp_buffer_text(&kept);
}

static void emit_generated(const struct vp_kernel_survey *survey, uint64_t start, uint64_t size,
                           const char *name, const struct vp_sink *sink)
{
    vp_emit(sink, &(struct vp_event){.kind = VP_EVENT_RANGE,
                                     .machine = survey->machine,
                                     .range = {start, start + size, name, .from_kernel = true}});
}

/* Kallsyms lists it under made-up modules. What is no program takes a page, or less. */
static void survey_generated_code(const struct vp_kernel_survey *survey, char *symbols,
                                  const struct vp_sink *sink)
{
    VP_SCOPED(vp_map_free) struct vp_map sizes = {0};
    vp_program_sizes(&sizes);
    for (char *rest = symbols, *text; (text = vp_next_line(&rest));) {
        struct vp_kallsyms_line line;
        if (!(vp_ends_with(text, "[bpf]") || strstr(text, "[__builtin__")) ||
            !vp_kallsyms_parse_line(text, &line) || !line.address)
            continue;
        if (!vp_starts_with(line.name, PROGRAM_PREFIX))
            emit_generated(survey, line.address, PAGE - line.address % PAGE, line.name, sink);
        else if (!survey->names)
            emit_generated(survey, line.address, vp_map_get(&sizes, line.address), line.name, sink);
    }
}

/* At the start, for by the time of its first sample another program may have taken its place. */
static void ask_for_programs(const struct vp_kernel_survey *survey, const struct vp_sink *sink)
{
    VP_SCOPED(vp_map_free) struct vp_map sizes = {0};
    vp_program_sizes(&sizes);
    struct vp_kernel_function function;
    size_t position = 0;
    for (const struct vp_map_slot *program; (program = vp_map_next(&sizes, &position));)
        if (vp_kernel_names_find(survey->names, program->key, &function) && function.start == program->key)
            emit_generated(survey, program->key, program->value, function.name, sink);
}

static void stop_asking(struct vp_kernel_survey *survey)
{
    vp_kernel_names_free(survey->names);
    survey->names = NULL;
    vp_map_free(&survey->asked);
}

static void read_all_symbols(struct vp_kernel_survey *survey, const struct vp_sink *sink)
{
    bool first = !survey->modules || survey->names;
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
    stop_asking(survey);
}

/* False if only the whole table can tell. */
static bool ask(struct vp_kernel_survey *survey, uint64_t address, const struct vp_sink *sink)
{
    struct vp_event event = {.kind = VP_EVENT_KERNEL_FUNCTION, .machine = survey->machine};
    if (vp_map_get(&survey->asked, address))
        return true;
    if (survey->asked.count >= MAX_ASKED || !vp_kernel_names_find(survey->names, address, &event.function))
        return false;
    vp_map_put(&survey->asked, address, 1);
    if (!*event.function.module && !vp_kernel_names_is_fixed(survey->names, address))
        return vp_starts_with(event.function.name, PROGRAM_PREFIX);
    vp_emit(sink, &event);
    return true;
}

void vp_kernel_survey_name(struct vp_kernel_survey *survey, const struct vp_raw_sample *raw,
                           const struct vp_sink *sink)
{
    if (!survey->names || raw->mode != VP_MODE_KERNEL || raw->in_guest)
        return;
    bool answered = ask(survey, raw->address, sink);
    if (raw->kernel_link) /* which may hold anything */
        ask(survey, raw->kernel_link - 1, sink);
    /* A caller is named within its call, unless it was interrupted. */
    for (size_t i = 1; answered && i < raw->kernel_depth; i++)
        answered = ask(survey, raw->kernel_chain[i] - 1, sink) && ask(survey, raw->kernel_chain[i], sink);
    if (!answered)
        read_all_symbols(survey, sink);
}

static void watch_modules(struct vp_kernel_survey *survey, int poll_fd)
{
    VP_CLOSED int fd = vp_open_uevents();
    if (fd >= 0 && epoll_ctl(poll_fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}) == 0)
        survey->device_socket = vp_fd_move(&fd);
    survey->device_count = open("/sys/kernel/uevent_seqnum", O_RDONLY | O_CLOEXEC);
}

/* Loading or removing a module is a device event, and their count is far cheaper to read than the list. */
static bool modules_have_changed(struct vp_kernel_survey *survey)
{
    for (char byte; recv(survey->device_socket, &byte, 1, 0) >= 0;) {
    }
    uint64_t now = vp_now();
    char count[24] = "";
    int64_t device_events =
        pread(survey->device_count, count, sizeof count - 1, 0) > 0 ? strtoll(count, NULL, 10) : -1;
    if (device_events != survey->device_events)
        survey->unsettled_until = now + MODULE_SETTLING;
    survey->device_events = device_events;
    VP_FREED char *modules = now < survey->unsettled_until ? read_modules() : NULL;
    if (!survey->modules || (modules && strcmp(modules, survey->modules) != 0))
        return true;
    survey->confirmed = now;
    return false;
}

void vp_kernel_survey_update(struct vp_kernel_survey *survey, const struct vp_sink *sink)
{
    if (modules_have_changed(survey))
        read_all_symbols(survey, sink);
}

void vp_kernel_survey_start(struct vp_kernel_survey *survey, int poll_fd, bool may_ask,
                            const struct vp_sink *sink)
{
    watch_modules(survey, poll_fd);
    survey->names = may_ask ? vp_kernel_names_open() : NULL;
    if (survey->names) {
        survey->modules = read_modules();
        vp_emit(sink, &(struct vp_event){.kind = VP_EVENT_KERNEL,
                                         .machine = survey->machine,
                                         .time = vp_now(),
                                         .kernel = {"", survey->modules}});
    }
    if (survey->names && survey->generated_code)
        ask_for_programs(survey, sink);
    vp_kernel_survey_update(survey, sink);
}

void vp_kernel_survey_free(struct vp_kernel_survey *survey)
{
    stop_asking(survey);
    free(survey->modules);
    vp_fd_drop(&survey->device_socket);
    vp_fd_drop(&survey->device_count);
}
