#include "record/imported_jit.h"

#include "base/file.h"
#include "object/perfmap.h"
#include "record/host_process.h"

enum { MAX_BYTES = 512 << 20 };

struct process {
    struct vp_perfmap map;
    struct vp_image image;
};

static int open_map(const struct vp_import_job *job, uint32_t pid)
{
    struct stat status;
    VP_FREED char *name = vp_format("perf-%u.map", pid);
    int fd = -1;
    for (size_t i = 0; i < job->search->folder_count && fd < 0; i++)
        fd = vp_open_regular_under(job->search->folders[i], name, &status);
    VP_CLOSED int tmp = fd < 0 && job->origin.local ? vp_open_under("/", "tmp") : -1;
    bool refused = false;
    if (tmp >= 0)
        fd = vp_open_code_names(tmp, name, geteuid(), &refused);
    if (refused) {
        VP_FREED char *text =
            vp_format("/tmp/%s is not read: it is no regular file of yours or root's", name);
        vp_emit_note(&job->sink, 0, text, "if you trust it, give its folder to --symbols");
    }
    return fd;
}

static struct process *load(struct vp_imported_jits *jits, const struct vp_import_job *job, uint32_t pid)
{
    struct process *process = vp_new(struct process);
    process->image =
        (struct vp_image){.serial = vp_image_serial(), .path = "[jit]", .kind = VP_IMAGE_GENERATED};
    vp_map_put_pointer(&jits->by_pid, pid, process);
    VP_CLOSED int fd = jits->bytes < MAX_BYTES ? open_map(job, pid) : -1;
    VP_SCOPED(vp_buffer_free) struct vp_buffer text = {0};
    while (fd >= 0 && !process->map.full && text.count < VP_MIB && vp_read_some(fd, &text, VP_MIB) > 0)
        vp_buffer_consume(&text, vp_perfmap_add(&process->map, (const char *)text.at, text.count));
    jits->bytes += vp_perfmap_bytes(&process->map);
    return process;
}

void vp_imported_jit_name(struct vp_imported_jits *jits, const struct vp_import_job *job, uint32_t pid,
                          struct vp_frame *frame)
{
    struct process *process = vp_map_get_pointer(&jits->by_pid, pid);
    process = process ? process : load(jits, job, pid);
    const struct vp_perfmap_entry *last = vp_perfmap_find(&process->map, frame->address);
    const struct vp_perfmap_entry *first = last ? vp_perfmap_find_first(&process->map, frame->address) : NULL;
    if (!first || strcmp(first->name, last->name) != 0)
        return;
    frame->image = &process->image;
    frame->symbol = last->name;
    frame->symbol_offset = (uint32_t)(frame->address - last->start);
    frame->flags |= VP_FRAME_JIT;
    frame->unnamed = VP_NAMED;
}

void vp_imported_jits_free(struct vp_imported_jits *jits)
{
    size_t position = 0;
    for (struct process *process; (process = vp_map_next_pointer(&jits->by_pid, &position));) {
        vp_perfmap_free(&process->map);
        free(process);
    }
    vp_map_free(&jits->by_pid);
}
