#include "guest/linux/user.h"

#include "guest/linux/data.h"
#include "guest/linux/frozen.h"
#include "guest/linux/generator.h"
#include "process/build.h"

enum { MAX_REGIONS = 64, SITE_BITS = 11, MAX_SEARCHED_MAPPINGS = 8192 };

struct vp_user {
    struct vp_address_space space; /* of the sample at hand */
    const struct vp_kernel *kernel;
    struct vp_mapped_files files;
    struct vp_linux_generators *generators;
    struct vp_linux_instances *instances;
    struct vp_sites *sites;
    struct vp_walker *walker;

    const struct vp_user_sample *sample;
    struct vp_region regions[MAX_REGIONS];
    size_t region_count;
    uint64_t unmapped_from; /* nothing lies there or above, where a signed return address points */
    struct vp_jit *jit;     /* once it is needed */
    bool waits;             /* for the file of one of those regions */
};

static bool find_vma(struct vp_user *user, uint64_t address, struct vp_vma *out)
{
    if (address >= user->unmapped_from)
        return false;
    enum vp_vma_result result = vp_vma_find(user->kernel, user->sample->task->identity.mm, address, out);
    user->unmapped_from = result == VP_VMA_NONE && out->end == 0 ? address : user->unmapped_from;
    user->space.corrupt |= result == VP_VMA_CORRUPT;
    return result == VP_VMA_FOUND;
}

/* Where a program has copied its code onto huge pages, the rest of its file is still mapped on either side.
 */
static void suspect_copy(struct vp_user *user, struct vp_region *region)
{
    struct vp_vma beside;
    if ((find_vma(user, region->start - 1, &beside) && beside.file) ||
        (find_vma(user, region->end, &beside) && beside.file)) {
        region->file = vp_mapped_file(&user->files, &beside);
        region->offset = region->start - beside.start + beside.offset;
        region->doubtful = region->file != NULL;
    }
}

static struct vp_region *find_region(struct vp_user *user, uint64_t address)
{
    for (struct vp_region *region = user->regions; region < user->regions + user->region_count; region++)
        if (address >= region->start && address < region->end)
            return region;
    struct vp_vma vma;
    if (user->region_count == MAX_REGIONS || !find_vma(user, address, &vma) || !(vma.flags & VP_VMA_EXECUTE))
        return NULL;
    struct vp_file *file = vp_mapped_file(&user->files, &vma);
    struct vp_region *region = &user->regions[user->region_count++];
    *region = (struct vp_region){.start = vma.start, .end = vma.end, .offset = vma.offset};
    if (file && !vp_file_holds_generated_code(file)) {
        region->file = file;
        return region;
    }
    vp_file_release(file);
    if (!(vma.flags & VP_VMA_WRITE))
        suspect_copy(user, region);
    return region;
}

/* A walk ends at a file that is on its way, and is made again later. */
static struct vp_region *region_at(struct vp_address_space *space, uint64_t address)
{
    struct vp_user *user = (struct vp_user *)space;
    struct vp_region *region = find_region(user, address);
    user->waits |=
        region && region->file && user->sample->postponed && vp_mapped_file_is_awaited(region->file);
    return user->waits ? NULL : region;
}

static bool read_memory(struct vp_address_space *space, uint64_t address, void *out, size_t count)
{
    return vp_space_read(((struct vp_user *)space)->sample->space, address, out, count);
}

static struct vp_jit *jit_of(struct vp_address_space *space)
{
    struct vp_user *user = (struct vp_user *)space;
    if (!user->jit)
        user->jit = vp_linux_jit_of(user->generators, user->sample->task, user->sample->space);
    return user->jit;
}

static struct vp_instance *instance_of(struct vp_address_space *space)
{
    const struct vp_user *user = (struct vp_user *)space;
    return vp_linux_instance_of(user->instances, vp_linux_process_of(user->sample->task));
}

static bool read_data(struct vp_address_space *space, uint64_t address, void *out, size_t count, bool anew)
{
    const struct vp_user *user = (struct vp_user *)space;
    if (anew)
        vp_ram_forget(user->kernel->space.ram);
    return vp_read_process_data(user->kernel, user->sample->task->identity.mm, user->sample->space, address,
                                out, count);
}

static bool suggests_runtime(const struct vp_region *region)
{
    return !region->file || (vp_may_hold_runtime(region) && vp_build_of(region->file));
}

/* After a walk without one. True if that has to be made again, or has to wait. */
static bool search_for_runtime(struct vp_user *user)
{
    struct vp_linux_process process = vp_linux_process_of(user->sample->task);
    bool suggested = false, waited = user->waits;
    for (size_t i = 0; i < user->region_count; i++)
        suggested |= suggests_runtime(&user->regions[i]);
    if (!suggested || !vp_linux_may_search(user->instances, process, user->space.time))
        return false;
    struct vp_vma vma = {0};
    for (unsigned i = 0; i < MAX_SEARCHED_MAPPINGS && vp_vma_next(user->kernel, process.mm, &vma); i++)
        if (vma.file && (vma.flags & VP_VMA_EXECUTE) && vma.end - vma.start >= VP_LEAST_RUNTIME_CODE)
            region_at(&user->space, vma.start);
    if (vp_linux_attach(user->instances, process, user->regions, user->region_count)) {
        user->waits = false;
        return true;
    }
    if (!user->waits)
        vp_linux_searched(user->instances, process, user->space.time);
    return user->waits && !waited;
}

static void release_regions(struct vp_user *user)
{
    while (user->region_count > 0)
        vp_file_release(user->regions[--user->region_count].file);
}

static enum vp_stack_end walk(struct vp_user *user, uint64_t pc, vp_frames *frames)
{
    const struct vp_user_sample *sample = user->sample;
    if (sample->stack)
        return vp_walk_stack(user->walker, &user->space, sample->registers, sample->stack, frames);
    enum vp_stack_end end =
        vp_walk_chain(user->walker, &user->space, pc, 0, sample->returns, sample->return_count, frames);
    return end == VP_END_NO_FRAME_POINTER ? end : VP_END_NO_USER_STATE;
}

/* Reads all that the later walk will need of the process. */
static void prepare_to_wait(struct vp_user *user)
{
    vp_visit_regions(user->kernel, user->sample, &user->space);
    for (size_t i = 0; i < user->region_count; i++)
        if (!user->regions[i].file || user->regions[i].doubtful)
            jit_of(&user->space);
}

static enum vp_stack_end postpone(struct vp_user *user, size_t first, vp_frames *frames)
{
    *user->sample->postponed = vp_freeze(user->sample, user->regions, user->region_count, user->jit,
                                         &user->files, user->instances, user->walker);
    frames->count = first;
    vp_vec_push(frames, (struct vp_frame){.mode = VP_MODE_USER, .unnamed = VP_UNNAMED_GUEST_DISK_SLOW});
    return VP_END_GUEST_DISK_SLOW;
}

enum vp_stack_end vp_user_walk(struct vp_user *user, const struct vp_user_sample *sample, vp_frames *frames)
{
    static const struct vp_address_space_ops ops = {region_at, read_memory, jit_of,
                                                    NULL,      instance_of, read_data};
    release_regions(user);
    vp_mapped_files_begin(&user->files, sample->task, sample->space, sample->time);
    user->space = vp_user_space(&ops, sample);
    user->sample = sample;
    user->jit = NULL;
    user->unmapped_from = UINT64_MAX;
    user->waits = false;

    uint64_t pc = sample->registers->value[vp_arch_of(sample->registers->abi)->pc];
    size_t first = frames->count;
    /* The guest runs on, so all that is read counts only if the task is the same before and after. */
    if (vp_task_still_owns(user->kernel, sample->task, sample->space)) {
        enum vp_stack_end end = walk(user, pc, frames);
        if (sample->stack && !instance_of(&user->space) && search_for_runtime(user)) {
            frames->count = first;
            end = walk(user, pc, frames);
        }
        if (user->waits)
            prepare_to_wait(user);
        /* The guest's files are seldom at hand where the profile is read, so hot code goes into it. */
        uint8_t *room =
            sample->copies && !user->waits ? vp_code_copies_room(sample->copies, &frames->at[first]) : NULL;
        bool copied = room && vp_read_function(&user->space, &frames->at[first], room);
        vp_ram_check_again(user->kernel->space.ram);
        if (vp_task_still_owns(user->kernel, sample->task, sample->space)) {
            if (copied)
                vp_code_copies_filled(sample->copies, sample->registers->abi);
            vp_mapped_files_explain(frames->at + first, frames->count - first, &end);
            return user->waits ? postpone(user, first, frames) : end;
        }
        for (size_t i = 0; i < user->region_count; i++)
            if (user->regions[i].file)
                vp_mapped_file_distrust(user->regions[i].file);
    }
    uint8_t why = user->kernel->space.ram->allowance ? VP_UNNAMED_GUEST_TASK_GONE : VP_UNNAMED_GUEST_CORRUPT;
    frames->count = first;
    vp_vec_push(frames, (struct vp_frame){.address = pc, .mode = VP_MODE_USER, .unnamed = why});
    return VP_END_GUEST_TASK_GONE;
}

void vp_user_tend(struct vp_user *user, uint64_t time)
{
    vp_linux_generators_tend(user->generators, time);
    vp_linux_instances_tend(user->instances, time);
}

struct vp_user *vp_user_new(const struct vp_kernel *kernel, const struct vp_guest_options *options)
{
    struct vp_user *user = vp_new(struct vp_user);
    user->kernel = kernel;
    user->files = (struct vp_mapped_files){.kernel = kernel, .options = options};
    user->generators = vp_linux_generators_new(kernel, options);
    user->instances = vp_linux_instances_new(kernel, options);
    user->sites = vp_sites_new(SITE_BITS);
    user->walker = vp_walker_new(user->sites);
    return user;
}

void vp_user_free(struct vp_user *user)
{
    if (!user)
        return;
    release_regions(user);
    vp_linux_instances_free(user->instances);
    vp_files_free(&user->files.cache);
    vp_linux_generators_free(user->generators);
    vp_walker_free(user->walker);
    vp_sites_free(user->sites);
    free(user);
}
