#include "guest/linux/frozen.h"

#include "base/cursor.h"
#include "guest/linux/data.h"
#include "process/build.h"

struct frozen {
    struct vp_postponed base;
    struct vp_address_space space;
    struct vp_mapped_files *files;
    struct vp_walker *walker;
    struct vp_task_identity task;
    struct vp_space memory;
    struct vp_registers registers;
    VP_VEC(struct vp_stack_window) windows;
    VP_VEC(struct vp_region) regions;
    struct vp_jit *jit;
    struct vp_linux_instances *instances;
    struct vp_linux_process process;
    struct vp_instance *instance;
    bool without;            /* of the walk at hand */
    struct vp_file *awaited; /* at which the last walk stopped */
};

void vp_visit_regions(const struct vp_kernel *kernel, const struct vp_user_sample *sample,
                      struct vp_address_space *space)
{
    const struct vp_arch *arch = vp_arch_of(sample->registers->abi);
    unsigned word = arch->word;
    VP_FREED VP_VEC(uint64_t) words = {0};
    for (size_t i = 0; i < VP_MAX_REGISTERS; i++)
        vp_vec_push(&words, sample->registers->value[i]);
    for (const struct vp_stack_window *window = sample->stack; window; window = window->next)
        for (size_t at = -window->address % word; at + word <= window->length; at += word)
            vp_vec_push(&words, vp_load(window->bytes + at, word) - 1); /* within the call */
    /* Any of them may be signed. */
    uint64_t bare;
    for (size_t i = 0, count = words.count; i < count; i++)
        for (size_t n = 0; vp_nth_bare_address(arch, n, words.at[i], &bare); n++)
            if (bare != words.at[i])
                vp_vec_push(&words, bare);
    /* In order, so that each mapping and each gap is looked up once. */
    vp_vec_sort(&words, vp_compare_leading_key);
    struct vp_vma vma = {.end = VP_PAGE};
    VP_EACH (address, &words) {
        if (*address < vma.end)
            continue;
        enum vp_vma_result result = vp_vma_find(kernel, sample->task->identity.mm, *address, &vma);
        if (result == VP_VMA_FOUND && (vma.flags & VP_VMA_EXECUTE))
            space->ops->region_at(space, *address);
        else if (result == VP_VMA_CORRUPT)
            vma.end = 0;
        else if (result == VP_VMA_NONE && vma.end == 0)
            break;
    }
}

static struct frozen *frozen_of(struct vp_address_space *space)
{
    return (struct frozen *)((char *)space - offsetof(struct frozen, space));
}

static struct vp_region *region_at(struct vp_address_space *space, uint64_t address)
{
    struct frozen *self = frozen_of(space);
    VP_EACH (region, &self->regions) {
        if (address < region->start || address >= region->end)
            continue;
        if (region->file && !self->without && vp_mapped_file_is_awaited(region->file)) {
            self->awaited = region->file;
            return NULL;
        }
        if (region->file)
            vp_mapped_file_update(region->file);
        return region;
    }
    return NULL;
}

static bool read_memory(struct vp_address_space *space, uint64_t address, void *out, size_t count)
{
    const struct frozen *self = frozen_of(space);
    return vp_space_read(&self->memory, address, out, count) &&
           vp_task_still_owns(self->files->kernel, &(struct vp_guest_task){.identity = self->task},
                              &self->memory);
}

static struct vp_jit *jit_of(struct vp_address_space *space)
{
    return frozen_of(space)->jit;
}

/* The file that it waited for may be a runtime's. */
static struct vp_instance *instance_of(struct vp_address_space *space)
{
    struct frozen *self = frozen_of(space);
    if (self->instance)
        return self->instance;
    VP_EACH (region, &self->regions)
        if (vp_may_hold_runtime(region))
            region_at(space, region->start);
    return self->instance = vp_instance_use(
               vp_linux_attach(self->instances, self->process, self->regions.at, self->regions.count));
}

static bool read_data(struct vp_address_space *space, uint64_t address, void *out, size_t count, bool anew)
{
    const struct frozen *self = frozen_of(space);
    const struct vp_kernel *kernel = self->files->kernel;
    if (anew)
        vp_ram_forget(kernel->space.ram);
    return vp_read_process_data(kernel, self->task.mm, &self->memory, address, out, count) &&
           vp_task_still_owns(kernel, &(struct vp_guest_task){.identity = self->task}, &self->memory);
}

static bool walk(struct vp_postponed *postponed, bool without, vp_frames *frames, enum vp_stack_end *end)
{
    struct frozen *self = (struct frozen *)postponed;
    size_t first = frames->count;
    if (self->awaited && !without && vp_mapped_file_is_awaited(self->awaited))
        return false;
    self->without = without;
    self->awaited = NULL;
    vp_mapped_files_begin(self->files, NULL, NULL, self->space.time);
    *end = VP_END_NO_USER_STATE;
    if (self->windows.count > 0)
        *end = vp_walk_stack(self->walker, &self->space, &self->registers, self->windows.at, frames);
    else
        vp_walk_leaf(self->walker, &self->space, self->registers.value[vp_arch_of(self->registers.abi)->pc],
                     frames);
    if (self->awaited)
        frames->count = first;
    else
        vp_mapped_files_explain(frames->at + first, frames->count - first, end);
    return !self->awaited;
}

static void free_frozen(struct vp_postponed *postponed)
{
    struct frozen *self = (struct frozen *)postponed;
    VP_EACH (window, &self->windows)
        free((void *)window->bytes);
    VP_EACH (region, &self->regions)
        vp_file_release(region->file);
    vp_vec_free(&self->windows);
    vp_vec_free(&self->regions);
    vp_jit_release(self->jit);
    vp_instance_release(self->instance);
    free(self);
}

struct vp_postponed *vp_freeze(const struct vp_user_sample *sample, const struct vp_region *regions,
                               size_t count, struct vp_jit *jit, struct vp_mapped_files *files,
                               struct vp_linux_instances *instances, struct vp_walker *walker)
{
    static const struct vp_address_space_ops ops = {region_at, read_memory, jit_of,
                                                    NULL,      instance_of, read_data};
    struct frozen *self = vp_new(struct frozen);
    *self = (struct frozen){{walk, free_frozen, sizeof *self + count * sizeof *regions},
                            vp_user_space(&ops, sample),
                            files,
                            walker,
                            sample->task->identity,
                            *sample->space,
                            *sample->registers,
                            .jit = vp_jit_use(jit),
                            instances,
                            vp_linux_process_of(sample->task)};
    self->instance = vp_instance_use(vp_linux_instance_of(instances, self->process));
    for (size_t i = 0; i < count; i++) {
        vp_vec_push(&self->regions, regions[i]);
        vp_file_use(regions[i].file);
    }
    for (const struct vp_stack_window *window = sample->stack; window; window = window->next) {
        const uint8_t *bytes = memcpy(vp_alloc(window->length + 1, 1), window->bytes, window->length);
        vp_vec_push(&self->windows, (struct vp_stack_window){window->address, bytes, window->length, NULL});
        self->base.bytes += window->length;
    }
    for (size_t i = 1; i < self->windows.count; i++)
        self->windows.at[i - 1].next = &self->windows.at[i];
    return &self->base;
}
