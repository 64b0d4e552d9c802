#include "guest/linux/mapped.h"

#include "base/clock.h"
#include "base/text.h"
#include "guest/linux/files.h"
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
    uint64_t bytes_read;
    uint64_t cached_pages, retry_at, retry_period;
    uint64_t shift;     /* from an offset in the file to the address at which it was last seen mapped */
    uint64_t last_read; /* the sample in which bytes were last taken from the guest */
};

/* Where the page cache is out of reach, as with DAX, the process's own view of the file may serve. */
static bool read_as_mapped(const struct mapped *own, uint64_t offset, void *out, size_t count)
{
    const struct vp_kernel *kernel = own->files->kernel;
    uint64_t address = offset + own->shift;
    struct vp_vma vma;
    return vp_vma_find(kernel, own->files->task->identity.mm, address, &vma) == VP_VMA_FOUND &&
           !(vma.flags & VP_VMA_WRITE) && count <= vma.end - address &&
           vma.start - vma.offset == own->shift &&
           vp_peek(kernel, vma.file, VP_F_FILE_CACHE) == own->identity.cache &&
           vp_space_read(own->files->space, address, out, count);
}

static bool may_read(struct mapped *own, size_t count)
{
    /* Reads of code, to check a call or a copy of the file, are not kept. */
    if (count > VP_CALL_BYTES && count != VP_COMPARED_BYTES) {
        own->bytes_read += count;
        own->files->bytes_read += count;
    }
    if (count > VP_CALL_BYTES)
        own->last_read = own->files->number;
    return own->files->bytes_read <= 2 * (uint64_t)MAX_BYTES;
}

static bool read_file(void *context, uint64_t offset, void *out, size_t count)
{
    struct mapped *own = context;
    const struct vp_kernel *kernel = own->files->kernel;
    if (!may_read(own, count))
        return false;
    if (!own->identity.inode)
        return vp_space_read(&kernel->space, own->identity.cache + offset, out, count);
    return vp_file_read_cached(kernel, own->identity.cache, offset, out, count) ||
           read_as_mapped(own, offset, out, count);
}

/* No process keeps a debug file alive, so each read is checked. */
static bool read_debug_file(void *context, uint64_t offset, void *out, size_t count)
{
    struct mapped *own = context;
    const struct vp_kernel *kernel = own->files->kernel;
    if (!may_read(own, count) || !vp_file_read_cached(kernel, own->debug_file.cache, offset, out, count))
        return false;
    struct vp_file_identity now = vp_file_identify(kernel, own->debug_file.cache);
    return memcmp(&now, &own->debug_file, sizeof now) == 0;
}

static bool view_debug_file(void *context, const struct vp_debug_link *link, unsigned attempt,
                            struct vp_bytes *out)
{
    struct mapped *own = context;
    const struct vp_kernel *kernel = own->files->kernel;
    VP_FREED char *by_id = vp_build_id_path(&own->file.image.build_id, ".debug");
    VP_FREED char *path = attempt == 0 ? vp_format("/usr/lib/debug/%s", by_id)
                                       : vp_debug_link_path(own->file.image.path, link, attempt - 1);
    if (!path)
        return false;
    uint64_t dentry =
        vp_path_follow(kernel, vp_root_of(kernel, own->files->task->identity.address), path).dentry;
    own->debug_file = vp_file_identify(kernel, vp_dentry_cache(kernel, dentry, vp_base_name(path)));
    *out = (struct vp_bytes){read_debug_file, own, own->debug_file.size};
    return true;
}

static int open_copy(void *context, const struct vp_image *image, unsigned attempt)
{
    const struct vp_file_finder *finder = &((struct mapped *)context)->files->finder;
    return finder->open ? finder->open(finder->context, image, attempt) : -1;
}

static void on_free(struct vp_file *file)
{
    const struct mapped *own = (struct mapped *)file;
    own->files->bytes_read -= own->bytes_read;
}

/* What was missing may have been read from the guest's disk since. */
static bool is_worth_reopening(const struct mapped *own)
{
    return own->file.users == 0 && own->files->time >= own->retry_at &&
           vp_object_missed_bytes(own->file.object) &&
           (own->retry_period == FIRST_RETRY ||
            own->cached_pages != vp_peek(own->files->kernel, own->identity.cache, VP_F_CACHE_PAGES));
}

/* One inode may have several names, so the name is part of the key. */
static struct vp_file *file_for(struct vp_mapped_files *files, const struct vp_vma *vma,
                                const struct vp_file_identity *identity, const char *name)
{
    uint64_t key = vp_hash_mix(vp_hash_bytes(identity, sizeof *identity), vp_hash_bytes(name, strlen(name)));
    struct mapped *known = (struct mapped *)vp_files_find(&files->cache, key);
    known = known && memcmp(&known->identity, identity, sizeof *identity) == 0 ? known : NULL;
    if (known && !is_worth_reopening(known)) {
        known->shift = vma->start - vma->offset;
        return vp_file_use(&known->file);
    }
    uint64_t period = known ? VP_MIN(2 * known->retry_period, 10 * VP_SECOND) : FIRST_RETRY;
    struct mapped *own = vp_new(struct mapped);
    *own = (struct mapped){.files = files,
                           .identity = *identity,
                           .cached_pages = vp_peek(files->kernel, identity->cache, VP_F_CACHE_PAGES),
                           .retry_at = files->time + period,
                           .retry_period = period,
                           .shift = vma->start - vma->offset};
    struct vp_path path;
    struct vp_object *object =
        vp_object_from_bytes(vma->file ? vp_file_path(files->kernel, vma->file, &path) : name,
                             (struct vp_bytes){read_file, own, identity->size},
                             &(struct vp_file_finder){open_copy, own, view_debug_file});
    vp_file_from_object(&own->file, object, !vp_object_missed_bytes(object));
    own->file.on_free = on_free;
    vp_files_add(&files->cache, key, &own->file);
    return &own->file;
}

struct vp_file *vp_mapped_file(struct vp_mapped_files *files, struct vp_vma *vma)
{
    const struct vp_kernel *kernel = files->kernel;
    if (vma->file) {
        struct vp_file_identity identity =
            vp_file_identify(kernel, vp_peek(kernel, vma->file, VP_F_FILE_CACHE));
        char name[256];
        return identity.inode && vp_file_name(kernel, vma->file, name) ? file_for(files, vma, &identity, name)
                                                                       : NULL;
    }
    uint64_t mm = files->task->identity.mm, image = vp_peek(kernel, mm, VP_F_MM_VDSO_IMAGE);
    struct vp_file_identity identity = {.cache = vp_peek(kernel, image, VP_F_VDSO_DATA),
                                        .size = vp_peek(kernel, image, VP_F_VDSO_SIZE)};
    if (vma->start != vp_peek(kernel, mm, VP_F_MM_VDSO) || !identity.cache || identity.size > MAX_VDSO)
        return NULL;
    vma->offset = 0;
    return file_for(files, vma, &identity, "[vdso]");
}

void vp_mapped_file_distrust(struct vp_file *file)
{
    const struct mapped *own = (struct mapped *)file;
    if (own->last_read == own->files->number)
        vp_file_forget(file);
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
