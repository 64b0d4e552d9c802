#include "guest/linux/mapped.h"

#include <fcntl.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "guest/linux/disk_file.h"
#include "object/search.h"
#include "process/address_space.h"
#include "unwind/arch.h"

enum { MAX_BYTES = 512 << 20, MAX_VDSO = 1 << 20 };
#define FIRST_RETRY (100 * VP_MILLISECOND)

struct mapped {
    struct vp_file file;
    struct vp_mapped_files *files;
    struct vp_file_identity identity; /* a vDSO's has no inode, and its image in the kernel as `cache` */
    struct vp_file_identity debug_file;
    struct vp_path_place
        root; /* of the process that first had it; it may have gone, but debug files are checked */
    struct vp_disk_file *fetch; /* NULL if it is on no disk */
    unsigned arrivals;          /* of the fetch's, that the object knows of */
    char *outer_path;           /* outside its container, if that differs; or NULL */
    unsigned inner_copies;      /* how many were found by its own path */
    uint64_t start;             /* of a member, which is read from memory alone */
    uint64_t bytes_read;
    uint64_t cached_pages, retry_at, retry_period;
    uint64_t shift;     /* from an offset in the file to the address at which it was last seen mapped */
    uint64_t last_read; /* the sample in which bytes were last taken from the guest */
    uint64_t last_use;
};

/* Where the page cache is out of reach, as with DAX, the process's own view of the file may serve. */
static bool read_as_mapped(const struct mapped *own, uint64_t offset, void *out, size_t count)
{
    const struct vp_kernel *kernel = own->files->kernel;
    uint64_t address = offset + own->shift;
    struct vp_vma vma;
    return own->files->task &&
           vp_vma_find(kernel, own->files->task->identity.mm, address, &vma) == VP_VMA_FOUND &&
           !(vma.flags & VP_VMA_WRITE) && count <= vma.end - address &&
           vma.start - vma.offset == own->shift &&
           vp_peek(kernel, vma.file, VP_F_FILE_CACHE) == own->identity.cache &&
           vp_space_read(own->files->space, address, out, count);
}

static bool may_read(struct mapped *own, size_t count)
{
    /* Reads of code, to check a call or a copy of the file or to follow it, are not kept. */
    if (count > VP_CALL_BYTES && count != VP_COMPARED_BYTES && count != VP_CODE_LINE) {
        own->bytes_read += count;
        own->files->bytes_read += count;
    }
    if (count > VP_CALL_BYTES)
        own->last_read = own->files->number;
    return own->files->bytes_read <= 2 * (uint64_t)MAX_BYTES;
}

/* For a file that no process is known to keep alive. */
static bool read_checked(const struct vp_kernel *kernel, const struct vp_file_identity *file, uint64_t offset,
                         void *out, size_t count)
{
    if (!vp_file_read_cached(kernel, file->cache, offset, out, count))
        return false;
    struct vp_file_identity now = vp_file_identify(kernel, file->cache);
    return memcmp(&now, file, sizeof now) == 0;
}

static bool read_from_memory(struct mapped *own, uint64_t offset, void *out, size_t count)
{
    const struct vp_kernel *kernel = own->files->kernel;
    bool done = own->files->task ? vp_file_read_cached(kernel, own->identity.cache, offset, out, count) ||
                                       read_as_mapped(own, offset, out, count)
                                 : read_checked(kernel, &own->identity, offset, out, count);
    if (!done && kernel->space.ram->allowance == 0)
        own->cached_pages = UINT64_MAX; /* the page may be there, so the file is worth another try */
    return done;
}

static bool read_file(void *context, uint64_t offset, void *out, size_t count)
{
    struct mapped *own = context;
    if (!may_read(own, count))
        return false;
    if (!own->identity.inode)
        return vp_space_read(&own->files->kernel->space, own->identity.cache + offset, out, count);
    if (!own->fetch || own->fetch->fd < 0)
        return read_from_memory(own, own->start + offset, out, count);
    /* The guest drops a page only once it is on the disk, so the two together have the whole file. */
    for (size_t done = 0, part; done < count; done += part) {
        part = VP_MIN(count - done, (size_t)(VP_PAGE - (offset + done) % VP_PAGE));
        if (!read_from_memory(own, offset + done, (char *)out + done, part) &&
            !vp_read_at(own->fetch->fd, offset + done, (char *)out + done, part))
            return false;
    }
    return true;
}

/* What is missing of it need not be fetched. */
static bool read_outer(void *context, uint64_t offset, void *out, size_t count)
{
    const struct mapped *own = context;
    return vp_file_read_cached(own->files->kernel, own->identity.cache, offset, out, count);
}

static bool read_debug_file(void *context, uint64_t offset, void *out, size_t count)
{
    struct mapped *own = context;
    return may_read(own, count) && read_checked(own->files->kernel, &own->debug_file, offset, out, count);
}

static bool view_debug_file(void *context, const struct vp_debug_link *link, unsigned attempt,
                            struct vp_bytes *out)
{
    struct mapped *own = context;
    const struct vp_kernel *kernel = own->files->kernel;
    struct stat status;
    if (own->fetch && own->fetch->debug_fd >= 0 && fstat(own->fetch->debug_fd, &status) == 0) {
        *out = vp_bytes_of_fd(own->fetch->debug_fd, (uint64_t)status.st_size);
        return attempt == 0;
    }
    VP_FREED char *by_id = vp_build_id_path(&own->file.image.build_id, ".debug");
    VP_FREED char *path = attempt == 0 ? vp_format("/usr/lib/debug/%s", by_id)
                                       : vp_debug_link_path(own->file.image.path, link, attempt - 1);
    if (!path)
        return false;
    uint64_t dentry = vp_path_find(kernel, own->root, path).dentry;
    own->debug_file = vp_file_identify(kernel, vp_dentry_cache(kernel, dentry, vp_base_name(path)));
    *out = (struct vp_bytes){read_debug_file, own, own->debug_file.size};
    return true;
}

/* Those by the path in its container come first. */
static int open_copy(void *context, const struct vp_image *image, unsigned attempt)
{
    struct mapped *own = context;
    const struct vp_file_finder *finder = &own->files->options->finder;
    if (!finder->open)
        return -1;
    own->inner_copies = attempt == 0 ? UINT32_MAX : own->inner_copies;
    int fd = attempt < own->inner_copies ? finder->open(finder->context, image, attempt) : -1;
    if (fd >= 0 || !own->outer_path)
        return fd;
    own->inner_copies = VP_MIN(own->inner_copies, attempt);
    struct vp_image outer = {.path = own->outer_path, .build_id = image->build_id};
    return finder->open(finder->context, &outer, attempt - own->inner_copies);
}

static void on_free(struct vp_file *file)
{
    struct mapped *own = (struct mapped *)file;
    own->files->bytes_read -= own->bytes_read;
    vp_disk_file_free(own->fetch);
    free(own->outer_path);
}

static struct vp_object *new_object(struct mapped *own, const char *path)
{
    const struct vp_disk_file *fetch = own->fetch;
    struct vp_file_finder finder = {open_copy, own, view_debug_file};
    own->files->bytes_read -= own->bytes_read;
    own->arrivals = fetch ? fetch->arrivals : 0;
    own->cached_pages = vp_peek(own->files->kernel, own->identity.cache, VP_F_CACHE_PAGES);
    own->retry_period = own->retry_period ? VP_MIN(2 * own->retry_period, 10 * VP_SECOND) : FIRST_RETRY;
    own->retry_at = own->files->time + own->retry_period;
    /* What is read from a copy is not counted, so a share of its size stands for its tables. */
    own->bytes_read = fetch && fetch->is_exact ? VP_MIN(own->identity.size / 4, (uint64_t)MAX_BYTES / 16) : 0;
    own->files->bytes_read += own->bytes_read;
    if (fetch && fetch->is_exact)
        return vp_object_from_fd(path, fcntl(fetch->fd, F_DUPFD, 0), &finder);
    return vp_object_from_bytes(path, (struct vp_bytes){read_file, own, own->identity.size - own->start},
                                &finder);
}

/* The guest may have read what was missing since. */
static bool has_more_in_memory(const struct mapped *own)
{
    return own->files->task && own->files->time >= own->retry_at &&
           vp_object_missed_bytes(own->file.object) &&
           (own->retry_period == FIRST_RETRY ||
            own->cached_pages != vp_peek(own->files->kernel, own->identity.cache, VP_F_CACHE_PAGES));
}

void vp_mapped_file_update(struct vp_file *file)
{
    struct mapped *own = (struct mapped *)file;
    if (own->last_use == own->files->number) /* this sample may have frames in it */
        return;
    own->last_use = own->files->number;
    if (own->fetch)
        vp_disk_file_retry(own->fetch, own->files->time);
    if ((own->fetch && own->fetch->arrivals != own->arrivals) || has_more_in_memory(own)) {
        struct vp_object *object = new_object(own, file->image.path);
        vp_file_replace_object(file, object, !vp_object_missed_bytes(object));
    }
}

bool vp_mapped_file_is_awaited(const struct vp_file *file)
{
    const struct vp_disk_file *fetch = ((const struct mapped *)file)->fetch;
    return fetch && fetch->is_awaited;
}

static struct vp_file *new_file(struct vp_mapped_files *files, const struct vp_vma *vma,
                                const struct vp_file_identity *identity, const char *name, uint64_t start)
{
    const struct vp_kernel *kernel = files->kernel;
    uint64_t task = files->task->identity.address;
    struct mapped *own = vp_new(struct mapped);
    *own = (struct mapped){.files = files,
                           .identity = *identity,
                           .root = vp_root_of(kernel, task),
                           .start = start,
                           .shift = vma->start - vma->offset,
                           .last_use = files->number};
    struct vp_path room;
    name = vma->file ? vp_file_path(kernel, vma->file, &room) : name;
    VP_FREED char *member_path =
        start ? vp_member_path(&(struct vp_bytes){read_outer, own, identity->size}, name, start) : NULL;
    struct vp_object *object = new_object(own, start ? member_path : name);
    vp_file_from_object(&own->file, object, !vp_object_missed_bytes(object));
    own->file.on_free = on_free;
    own->file.start = start;
    if (start)
        return &own->file;
    const char *path = own->file.image.path, *outer = vp_outer_path(kernel, task, identity->inode, &room);
    own->outer_path = outer && strcmp(outer, path) != 0 ? vp_strdup(outer) : NULL;
    if (!vp_file_holds_generated_code(&own->file))
        own->fetch = vp_disk_file_new(kernel, files->options, task, identity, path, vp_object_elf(object));
    return &own->file;
}

/* One inode may have several names, so the name is part of the key. */
static struct vp_file *file_for(struct vp_mapped_files *files, const struct vp_vma *vma,
                                const struct vp_file_identity *identity, const char *name, uint64_t start)
{
    uint64_t key =
        vp_hash_mix(vp_hash_bytes(identity, sizeof *identity), vp_hash_bytes(name, strlen(name)) + start);
    struct mapped *known = (struct mapped *)vp_files_find(&files->cache, key);
    if (known && memcmp(&known->identity, identity, sizeof *identity) == 0 && known->start == start) {
        known->shift = vma->start - vma->offset;
        vp_mapped_file_update(&known->file);
        return vp_file_use(&known->file);
    }
    struct vp_file *file = new_file(files, vma, identity, name, start);
    vp_files_add(&files->cache, key, file);
    return file;
}

/* Or the ELF file within it that is mapped, for which it corrects the mapping's offset. */
static struct vp_file *file_or_member(struct vp_mapped_files *files, struct vp_vma *vma,
                                      const struct vp_file_identity *identity, const char *name)
{
    struct vp_file *file = file_for(files, vma, identity, name, 0);
    if (vp_file_has_code_at(file, vma->offset) || !(vma->flags & VP_VMA_EXECUTE))
        return file;
    uint64_t start =
        vp_member_start(&file->members, &(struct vp_bytes){read_outer, file, identity->size}, vma->offset);
    struct vp_file *member = start ? file_for(files, vma, identity, name, start) : NULL;
    bool fits = member && vp_file_has_code_at(member, vma->offset - start);
    vp_file_release(fits ? file : member);
    vma->offset -= fits ? start : 0;
    return fits ? member : file;
}

struct vp_file *vp_mapped_file(struct vp_mapped_files *files, struct vp_vma *vma)
{
    const struct vp_kernel *kernel = files->kernel;
    if (vma->file) {
        struct vp_file_identity identity =
            vp_file_identify(kernel, vp_peek(kernel, vma->file, VP_F_FILE_CACHE));
        char name[256];
        return identity.inode && vp_file_name(kernel, vma->file, name)
                   ? file_or_member(files, vma, &identity, name)
                   : NULL;
    }
    uint64_t mm = files->task->identity.mm, image = vp_peek(kernel, mm, VP_F_MM_VDSO_IMAGE);
    struct vp_file_identity identity = {.cache = vp_peek(kernel, image, VP_F_VDSO_DATA),
                                        .size = vp_peek(kernel, image, VP_F_VDSO_SIZE)};
    if (kernel->at.vdso)
        identity = (struct vp_file_identity){.cache = kernel->at.vdso,
                                             .size = kernel->at.vdso_end - kernel->at.vdso};
    if (vma->start != vp_peek(kernel, mm, VP_F_MM_VDSO) || !identity.cache || identity.size > MAX_VDSO)
        return NULL;
    vma->offset = 0;
    return file_for(files, vma, &identity, "[vdso]", 0);
}

void vp_mapped_file_distrust(struct vp_file *file)
{
    const struct mapped *own = (struct mapped *)file;
    if (own->last_read == own->files->number)
        vp_file_forget(file);
}

/* The ledger's words for why the disk has not given the frame's file; all zero if they are right as they are.
 */
static struct disk_cause {
    uint8_t unnamed, end;
} disk_cause_of(const struct vp_frame *frame)
{
    struct vp_disk_file *fetch = frame->image && frame->image->kind == VP_IMAGE_FILE
                                     ? ((struct mapped *)vp_file_of(frame->image))->fetch
                                     : NULL;
    if (fetch && fetch->is_awaited)
        return (struct disk_cause){VP_UNNAMED_GUEST_DISK_SLOW, VP_END_GUEST_DISK_SLOW};
    if (!fetch || fetch->status == VP_DISK_NOT_WANTED)
        return (struct disk_cause){0};
    vp_disk_file_complain(fetch);
    return fetch->status >= VP_DISK_NO_DISK
               ? (struct disk_cause){VP_UNNAMED_GUEST_DISK_FAILED, VP_END_GUEST_DISK_FAILED}
               : (struct disk_cause){VP_UNNAMED_NOT_ON_GUEST_DISK, VP_END_NOT_ON_GUEST_DISK};
}

void vp_mapped_files_explain(struct vp_frame *frames, size_t count, enum vp_stack_end *end)
{
    struct disk_cause cause;
    for (struct vp_frame *frame = frames; frame < frames + count; frame++)
        if (frame->unnamed == VP_UNNAMED_NOT_IN_GUEST_MEMORY && (cause = disk_cause_of(frame)).unnamed)
            frame->unnamed = cause.unnamed;
    if (*end == VP_END_NOT_IN_GUEST_MEMORY && (cause = disk_cause_of(&frames[count - 1])).end)
        *end = cause.end;
}

void vp_mapped_files_begin(struct vp_mapped_files *files, const struct vp_guest_task *task,
                           const struct vp_space *space, uint64_t time)
{
    while (files->bytes_read > MAX_BYTES && vp_files_evict(&files->cache)) {
    }
    files->task = task;
    files->space = space;
    files->time = time;
    files->number++;
}
