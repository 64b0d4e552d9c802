#include "import/generator.h"

#include "base/file.h"
#include "host/process.h"
#include "host/tail.h"
#include "object/map_file.h"

enum { MAX_BYTES = 512 << 20, ALWAYS_KEPT = 1 << 20 };
/* A map has no times, so all its lines count as written at once, after the samples. */
enum { SAMPLE_TIME, LINE_TIME };

struct process {
    struct vp_map_file map;
    int fd; /* -1 if all of the map is in memory */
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
    process->fd = -1;
    int fd = jits->bytes < 2 * (size_t)MAX_BYTES ? open_map(job, pid) : -1;
    if (fd < 0)
        return process;
    struct vp_tail tail = VP_NO_TAIL;
    vp_tail_open(&tail, fd, -1);
    uint64_t size = tail.size < VP_MAP_FILE_MAX_SIZE ? tail.size : 0; /* its process may still be writing */
    for (; tail.offset < size && vp_tail_read(&tail); vp_tail_skip_hole(&tail)) {
        uint64_t offset = tail.offset - tail.unread.count;
        if (offset < process->map.taken)
            vp_map_file_free(&process->map);
        vp_map_file_add(&process->map, offset, (char *)tail.unread.at, tail.unread.count, LINE_TIME);
        tail.unread.count = 0;
    }
    if (jits->bytes > MAX_BYTES)
        vp_map_file_shrink(&process->map, ALWAYS_KEPT);
    if (process->map.index.count > 0)
        process->fd = vp_fd_move(&tail.fd);
    vp_tail_close(&tail, -1);
    jits->bytes += vp_map_file_bytes(&process->map);
    return process;
}

void vp_imported_jit_name(struct vp_imported_jits *jits, const struct vp_import_job *job, uint32_t pid,
                          struct vp_frame *frame)
{
    struct process *process = vp_map_get_pointer(&jits->by_pid, pid);
    process = process ? process : load(jits, job, pid);
    struct vp_perfmap_entry line;
    if (!vp_map_file_find(&process->map, vp_bytes_of_fd(process->fd, process->map.taken), frame->address,
                          SAMPLE_TIME, &line))
        return;
    frame->image = &process->image;
    frame->symbol = line.name;
    frame->symbol_offset = (uint32_t)(frame->address - line.start);
    frame->flags |= VP_FRAME_JIT;
    frame->unnamed = VP_NAMED;
}

void vp_imported_jits_free(struct vp_imported_jits *jits)
{
    size_t position = 0;
    for (struct process *process; (process = vp_map_next_pointer(&jits->by_pid, &position));) {
        vp_map_file_free(&process->map);
        vp_fd_drop(&process->fd);
        free(process);
    }
    vp_map_free(&jits->by_pid);
}
