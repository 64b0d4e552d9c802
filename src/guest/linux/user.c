#include "guest/linux/user.h"

#include <string.h>

#include "base/clock.h"
#include "guest/linux/files.h"
#include "guest/linux/jit.h"
#include "guest/linux/vma.h"

enum {
    MAX_FILES = 256,       /* each may keep two descriptors open */
    MAX_BYTES = 512 << 20, /* read from the files that are kept */
    MAX_MAPPINGS = 64,     /* in one stack */
    MAX_VDSO = 1 << 20,
    PROLOGUE_BYTES = 128, /* runtimes put checks before the push */
};
#define FIRST_RETRY (100 * VP_MILLISECOND)

struct file {
    struct vp_user *user;
    struct vp_file_identity identity; /* a vDSO's has no inode, and its image in the kernel as `cache` */
    uint64_t name_hash;               /* one inode may have several names */
    struct vp_object *object;
    uint64_t bytes_read, last_used;
    uint64_t cached_pages, retry_at, retry_period;
    uint64_t shift;     /* from an offset in the file to the address at which it was last seen mapped */
    uint64_t last_read; /* the sample in which bytes were last taken from the guest */
    bool suspect;
};

struct mapping {
    struct vp_vma vma;
    struct file *file; /* NULL: generated code */
};

struct vp_user {
    const struct vp_kernel *kernel;
    struct vp_file_finder finder;
    struct vp_image anonymous, generated;
    VP_VEC(struct file *) files;
    uint64_t bytes_read, sample_number;
    struct vp_jit_maps jit_maps;

    /* Of the sample at hand: */
    const struct vp_user_sample *sample;
    struct mapping mappings[MAX_MAPPINGS];
    size_t mapping_count;
    struct vp_jit_map *jit_map; /* once it is needed */
    bool corrupt;
};

/* Where the page cache is out of reach, as with DAX, the process's own view of the file may serve. */
static bool read_as_mapped(const struct file *file, uint64_t offset, void *out, size_t count)
{
    const struct vp_kernel *kernel = file->user->kernel;
    const struct vp_user_sample *sample = file->user->sample;
    uint64_t address = offset + file->shift;
    struct vp_vma vma;
    return vp_vma_find(kernel, sample->task->identity.mm, address, &vma) == VP_VMA_FOUND &&
           !(vma.flags & VP_VMA_WRITE) && count <= vma.end - address &&
           vma.start - vma.offset == file->shift &&
           vp_peek(kernel, vma.file, VP_F_FILE_CACHE) == file->identity.cache &&
           vp_space_read(sample->space, address, out, count);
}

static bool read_file(void *context, uint64_t offset, void *out, size_t count)
{
    struct file *file = context;
    struct vp_user *user = file->user;
    if (user->bytes_read > 2 * (uint64_t)MAX_BYTES)
        return false;
    /* Short reads, of the code before a return address, are not kept. */
    if (count > VP_CALL_BYTES) {
        file->bytes_read += count;
        user->bytes_read += count;
        file->last_read = user->sample_number;
    }
    if (!file->identity.inode)
        return vp_space_read(&user->kernel->space, file->identity.cache + offset, out, count);
    return vp_file_read(user->kernel, file->identity.cache, offset, out, count) ||
           read_as_mapped(file, offset, out, count);
}

static void open_object(struct file *file, const char *path)
{
    struct vp_user *user = file->user;
    struct vp_object *old = file->object; /* it may own the path */
    user->bytes_read -= file->bytes_read;
    file->bytes_read = 0;
    file->cached_pages = vp_peek(user->kernel, file->identity.cache, VP_F_CACHE_PAGES);
    file->retry_period = VP_MAX(FIRST_RETRY, VP_MIN(2 * file->retry_period, 10 * VP_SECOND));
    file->retry_at = user->sample->time + file->retry_period;
    file->object =
        vp_object_from_bytes(path, (struct vp_bytes){read_file, file, file->identity.size}, &user->finder);
    vp_object_free(old);
}

/* What was missing may have been read from the guest's disk since. */
static bool is_worth_reopening(const struct file *file)
{
    const struct vp_user *user = file->user;
    return file->last_used != user->sample_number && user->sample->time >= file->retry_at &&
           vp_object_missed_bytes(file->object) &&
           (file->retry_period == FIRST_RETRY ||
            file->cached_pages != vp_peek(user->kernel, file->identity.cache, VP_F_CACHE_PAGES));
}

static struct file *file_for(struct vp_user *user, const struct vp_vma *vma,
                             const struct vp_file_identity *identity, uint64_t name_hash)
{
    struct file *file = NULL;
    VP_EACH (known, &user->files)
        if ((*known)->name_hash == name_hash && memcmp(&(*known)->identity, identity, sizeof *identity) == 0)
            file = *known;
    if (!file) {
        file = vp_new(struct file);
        *file = (struct file){.user = user, .identity = *identity, .name_hash = name_hash};
        vp_vec_push(&user->files, file);
    }
    file->shift = vma->start - vma->offset;
    struct vp_path path;
    if (!file->object)
        open_object(file, vma->file ? vp_file_path(user->kernel, vma->file, &path) : "[vdso]");
    else if (is_worth_reopening(file))
        open_object(file, vp_object_image(file->object)->path);
    file->last_used = user->sample_number;
    return file;
}

static struct file *mapped_file(struct vp_user *user, const struct vp_vma *vma)
{
    const struct vp_kernel *kernel = user->kernel;
    struct vp_file_identity identity = vp_file_identify(kernel, vp_peek(kernel, vma->file, VP_F_FILE_CACHE));
    uint64_t dentry = vp_peek(kernel, vma->file + vp_offset(kernel, VP_F_FILE_PATH), VP_F_PATH_DENTRY);
    char name[256];
    if (!identity.inode ||
        !vp_space_string(&kernel->space, vp_peek(kernel, dentry, VP_F_DENTRY_NAME), name, sizeof name))
        return NULL;
    return file_for(user, vma, &identity, vp_hash_bytes(name, strlen(name)));
}

static struct file *mapped_vdso(struct vp_user *user, struct vp_vma *vma)
{
    const struct vp_kernel *kernel = user->kernel;
    uint64_t mm = user->sample->task->identity.mm, image = vp_peek(kernel, mm, VP_F_MM_VDSO_IMAGE);
    struct vp_file_identity identity = {.cache = vp_peek(kernel, image, VP_F_VDSO_DATA),
                                        .size = vp_peek(kernel, image, VP_F_VDSO_SIZE)};
    if (vma->start != vp_peek(kernel, mm, VP_F_MM_VDSO) || !identity.cache || identity.size > MAX_VDSO)
        return NULL;
    vma->offset = 0;
    return file_for(user, vma, &identity, 0);
}

static const struct mapping *mapping_at(struct vp_user *user, uint64_t address)
{
    for (size_t i = 0; i < user->mapping_count; i++)
        if (address >= user->mappings[i].vma.start && address < user->mappings[i].vma.end)
            return &user->mappings[i];
    if (user->mapping_count == MAX_MAPPINGS)
        return NULL;
    struct mapping *mapping = &user->mappings[user->mapping_count];
    enum vp_vma_result result =
        vp_vma_find(user->kernel, user->sample->task->identity.mm, address, &mapping->vma);
    user->corrupt |= result == VP_VMA_CORRUPT;
    if (result != VP_VMA_FOUND || !(mapping->vma.flags & VP_VMA_EXECUTE))
        return NULL;
    mapping->file = mapping->vma.file ? mapped_file(user, &mapping->vma) : mapped_vdso(user, &mapping->vma);
    user->mapping_count++;
    return mapping;
}

/* Compilers that never have code both writable and executable map shared memory twice. */
static bool is_shared_memory(const struct file *file)
{
    const struct vp_image *image = vp_object_image(file->object);
    return image->build_id.length == 0 &&
           (strncmp(image->path, "/memfd:", 7) == 0 || strcmp(image->path, "/dev/zero") == 0);
}

/* Has the function made a frame by that instruction, and is it not returning? */
static bool is_within_frame(const struct vp_user_sample *sample, const struct vp_perfmap_entry *function,
                            uint64_t address)
{
    const struct vp_arch *arch = vp_arch_of(sample->registers->abi);
    uint8_t code[PROLOGUE_BYTES], instruction;
    size_t count = (size_t)VP_MIN(address - function->start, (uint64_t)sizeof code);
    return vp_space_read(sample->space, function->start, code, count) && arch->makes_frame(code, count) &&
           vp_space_read(sample->space, address, &instruction, 1) && !arch->is_return(instruction);
}

static void locate_generated(struct vp_user *user, uint64_t address, struct vp_location *out)
{
    const struct vp_user_sample *sample = user->sample;
    if (!user->jit_map)
        user->jit_map = vp_jit_map_of(&user->jit_maps, user->kernel, sample->task, sample->time);
    struct vp_perfmap_entry function;
    bool named = vp_jit_map_find(user->jit_map, address, &function);
    if (named)
        out->frame = (struct vp_frame){.image = &user->generated,
                                       .symbol = function.name,
                                       .symbol_offset = (uint32_t)(address - function.start),
                                       .symbol_size = (uint32_t)function.size,
                                       .flags = VP_FRAME_JIT};
    else
        out->frame.image = &user->anonymous;
    out->may_lack_frame = !vp_jit_map_keeps_frame_pointers(user->jit_map, sample->task, sample->space) &&
                          !(named && is_within_frame(sample, &function, address));
}

static bool locate(void *context, uint64_t address, struct vp_location *out)
{
    struct vp_user *user = context;
    const struct mapping *mapping = mapping_at(user, address);
    if (!mapping) {
        out->frame.unnamed = user->corrupt ? VP_UNNAMED_GUEST_CORRUPT : VP_UNNAMED_NO_MAPPING;
        return false;
    }
    if (mapping->file && !is_shared_memory(mapping->file)) {
        out->object = mapping->file->object;
        out->offset = address - mapping->vma.start + mapping->vma.offset;
        return true;
    }
    locate_generated(user, address, out);
    return true;
}

static void drop_file(struct vp_user *user, size_t index)
{
    struct file *file = user->files.at[index];
    user->bytes_read -= file->bytes_read;
    vp_object_free(file->object);
    free(file);
    user->files.at[index] = user->files.at[--user->files.count];
}

static void tidy_files(struct vp_user *user)
{
    for (size_t i = user->files.count; i-- > 0;)
        if (user->files.at[i]->suspect)
            drop_file(user, i);
    while (user->files.count > MAX_FILES || user->bytes_read > MAX_BYTES) {
        size_t oldest = 0;
        for (size_t i = 1; i < user->files.count; i++)
            oldest = user->files.at[i]->last_used < user->files.at[oldest]->last_used ? i : oldest;
        drop_file(user, oldest);
    }
}

/* A process keeps its files alive. Once it has gone, what was just read of them may be anything. */
static void distrust_new_reads(struct vp_user *user)
{
    VP_EACH (file, &user->files)
        (*file)->suspect |= (*file)->last_read == user->sample_number;
}

/* With no stack to check them against, they end at the first function that may have no frame. */
static enum vp_stack_end walk_returns(const struct vp_walk *walk, uint64_t pc,
                                      const struct vp_user_sample *sample, vp_frames *frames)
{
    vp_walk_leaf(walk, pc, frames);
    for (size_t i = 0; i < sample->return_count && mapping_at(walk->context, sample->returns[i] - 1); i++) {
        struct vp_location callee = {0};
        if (locate(walk->context, i ? sample->returns[i - 1] - 1 : pc, &callee) && callee.may_lack_frame)
            return VP_END_NO_FRAME_POINTER;
        vp_walk_leaf(walk, sample->returns[i] - 1, frames);
        frames->at[frames->count - 1].flags |= VP_FRAME_GUESSED;
    }
    return VP_END_NO_USER_STATE;
}

/* The guest's files are seldom at hand where the profile is read. */
static bool copy_code(const struct vp_user_sample *sample, const struct vp_frame *leaf)
{
    uint8_t *room = sample->copies ? vp_code_copies_room(sample->copies, leaf) : NULL;
    uint64_t start = leaf->address - leaf->symbol_offset;
    return room && (leaf->image->kind == VP_IMAGE_FILE
                        ? vp_object_read(vp_object_of(leaf->image), start, room, leaf->symbol_size)
                        : vp_space_read(sample->space, start, room, leaf->symbol_size));
}

enum vp_stack_end vp_user_walk(struct vp_user *user, const struct vp_user_sample *sample, vp_frames *frames)
{
    tidy_files(user);
    user->sample = sample;
    user->sample_number++;
    user->mapping_count = 0;
    user->jit_map = NULL;
    user->corrupt = false;

    struct vp_walk walk = {locate, user, 0, VP_MODE_USER, sample->pc_lags, sample->scratch};
    uint64_t pc = sample->registers->value[vp_arch_of(sample->registers->abi)->pc];
    size_t first = frames->count;
    if (vp_task_still_owns(user->kernel, sample->task, sample->space)) {
        enum vp_stack_end end = sample->stack ? vp_walk_stack(&walk, sample->registers, sample->stack, frames)
                                              : walk_returns(&walk, pc, sample, frames);
        bool copied = copy_code(sample, &frames->at[first]);
        vp_ram_check_again(user->kernel->space.ram);
        if (vp_task_still_owns(user->kernel, sample->task, sample->space)) {
            if (copied)
                vp_code_copies_filled(sample->copies, sample->registers->abi);
            return end;
        }
        distrust_new_reads(user);
    }
    uint8_t why = user->kernel->space.ram->allowance ? VP_UNNAMED_GUEST_TASK_GONE : VP_UNNAMED_GUEST_CORRUPT;
    frames->count = first;
    vp_vec_push(frames, (struct vp_frame){.address = pc, .mode = VP_MODE_USER, .unnamed = why});
    return VP_END_GUEST_TASK_GONE;
}

struct vp_user *vp_user_new(const struct vp_kernel *kernel, const struct vp_file_finder *finder)
{
    struct vp_user *user = vp_new(struct vp_user);
    user->kernel = kernel;
    user->finder = *finder;
    user->anonymous =
        (struct vp_image){.serial = vp_image_serial(), .path = "[anon]", .kind = VP_IMAGE_GENERATED};
    user->generated =
        (struct vp_image){.serial = vp_image_serial(), .path = "[jit]", .kind = VP_IMAGE_GENERATED};
    return user;
}

void vp_user_free(struct vp_user *user)
{
    if (!user)
        return;
    while (user->files.count > 0)
        drop_file(user, 0);
    vp_vec_free(&user->files);
    vp_jit_maps_free(&user->jit_maps);
    free(user);
}
