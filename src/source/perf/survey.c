#include "source/perf/survey.h"

#include <fcntl.h>
#include <sys/auxv.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/proc.h"
#include "base/text.h"

enum { MAX_GAP = 1 << 30 /* the largest huge page */ };

void vp_survey_complete_mapping(struct vp_survey *survey, uint32_t tid, struct vp_mapping *map)
{
    if (strcmp(map->path, "[vdso]") != 0 || map->length > VP_MIB)
        return;
    bool narrow = map->start <= UINT32_MAX;
    struct vp_buffer *image = &survey->vdso[narrow];
    if (image->count == 0) {
        /* Ours is the same, if it is of the same width, and cannot exit under us. */
        bool like_ours = narrow == (sizeof(void *) == 4);
        VP_CLOSED int memory = vp_openf(O_RDONLY, "/proc/%u/mem", like_ours ? (uint32_t)getpid() : tid);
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
    VP_FREED vp_ids threads = {0};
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
}

void vp_survey_free(struct vp_survey *survey)
{
    vp_buffer_free(&survey->vdso[0]);
    vp_buffer_free(&survey->vdso[1]);
}
