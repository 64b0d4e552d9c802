#include "guest/linux/derive/derive.h"

#include "guest/linux/cpu.h"
#include "guest/linux/derive/steps.h"
#include "guest/linux/task.h"

enum { MAX_PROCESSES_TRIED = 8 };

static bool derive_root_table(struct vp_derivation *d)
{
    return d->kernel->root_is_own || d->kernel->cpu->derive_root_table(d);
}

static bool derive_current_task(struct vp_derivation *d)
{
    return d->kernel->at.current_task || d->kernel->cpu->derive_current_task(d);
}

static bool derive_cpus(struct vp_derivation *d)
{
    const struct vp_kernel_addresses *at = &d->kernel->at;
    return at->current_task && (at->hardware_id || !at->per_cpu_offsets || d->kernel->cpu->derive_cpus(d));
}

static bool derive_io_waiters(struct vp_derivation *d)
{
    return d->kernel->at.current_task && vp_derive_io_waiters(d);
}

static bool derive_others(struct vp_derivation *d)
{
    return d->kernel->cpu->derive_others(d);
}

static bool derive_thread_pointer(struct vp_derivation *d)
{
    return d->kernel->cpu->derive_thread_pointer(d);
}

/* Mappings are of no use without their files: they would pass for generated code. */
static bool derive_mapped_files(struct vp_derivation *d)
{
    return vp_derive_mappings(d) && vp_derive_paths(d) && vp_derive_inodes(d);
}

enum {
    LAYOUT = 1,  /* it finds only members, so BTF makes it needless */
    PROCESS = 2, /* it looks at one process, and is tried on several */
    ALONE = 4,   /* it needs no tasks */
};
#define ANY VP_FIELD_COUNT

static const struct step {
    bool (*run)(struct vp_derivation *d);
    unsigned traits;
    enum vp_field needs;
} steps[] = {
    {vp_derive_from_vmcoreinfo, ALONE, ANY},
    {derive_root_table, ALONE, ANY},
    {derive_others, ALONE, ANY},
    {vp_derive_clock, ALONE, ANY},
    {vp_derive_module_list, ALONE, ANY},
    {vp_derive_modules, ALONE | LAYOUT, ANY},
    {vp_derive_bpf_tree, ALONE, ANY},
    {vp_derive_tasks, LAYOUT, ANY},
    {derive_current_task, 0, VP_F_TASK_MM},
    {derive_cpus, 0, VP_F_TASK_MM},
    {vp_derive_start_times, LAYOUT, VP_F_TASK_MM},
    {vp_derive_exec_counts, LAYOUT, VP_F_TASK_MM},
    {vp_derive_exec_flag, LAYOUT, VP_F_TASK_MM},
    {vp_derive_inner_pids, LAYOUT, VP_F_TASK_MM},
    {vp_derive_signal_stacks, LAYOUT, VP_F_TASK_MM},
    {derive_thread_pointer, LAYOUT, VP_F_TASK_MM},
    {vp_derive_threads, LAYOUT, VP_F_TASK_MM},
    {vp_derive_task_state, LAYOUT, VP_F_TASK_MM},
    {derive_io_waiters, 0, VP_F_TASK_MM},
    {vp_derive_cgroups, 0, VP_F_TASK_MM},
    {vp_derive_mm_users, LAYOUT | PROCESS, VP_F_TASK_MM},
    {derive_mapped_files, LAYOUT | PROCESS, VP_F_TASK_MM},
    {vp_derive_main_stack, LAYOUT | PROCESS, VP_F_VMA_FILE},
    {vp_derive_vdso, PROCESS, VP_F_VMA_FILE},
    {vp_derive_page_cache, PROCESS, VP_F_VMA_FILE},
    {vp_derive_page_count, LAYOUT | PROCESS, VP_F_PAGE_CACHE},
    {vp_derive_inode_times, LAYOUT | PROCESS, VP_F_VMA_FILE},
    {vp_derive_inode_generation, LAYOUT, VP_F_VMA_FILE},
    {vp_derive_folders, LAYOUT | PROCESS, VP_F_VMA_FILE},
    {vp_derive_task_root, LAYOUT | PROCESS, VP_F_VMA_FILE},
    {vp_derive_overlay_paths, LAYOUT, VP_F_VMA_FILE},
    {vp_derive_mount_tree, LAYOUT | PROCESS, VP_F_FS_ROOT},
    {vp_derive_file_systems, LAYOUT | PROCESS, VP_F_FS_ROOT},
    {vp_derive_uuids, LAYOUT | PROCESS, VP_F_SUPER_MAGIC},
};
_Static_assert(VP_COUNT(steps) < 64, "`done` has a bit for each");

static bool try_step(struct vp_derivation *d, bool (*run)(struct vp_derivation *d))
{
    struct vp_kernel before = *d->kernel;
    /* Once the reads have run out, all memory looks like zeros, and proves nothing. */
    if (run(d) && d->kernel->space.ram->allowance > 0)
        return true;
    *d->kernel = before;
    return false;
}

static bool agree(const struct vp_kernel *a, const struct vp_kernel *b)
{
    for (enum vp_field field = 0; field < VP_FIELD_COUNT; field++) {
        const struct vp_place *left = &a->layout.of[field], *right = &b->layout.of[field];
        if (left->present != right->present || left->bits != right->bits || left->size != right->size)
            return false;
    }
    return a->fixed_page_array == b->fixed_page_array;
}

/* A process that is just starting or ending can mislead, so the first two that give an answer must agree.
 * The oldest and the newest are tried in turn. */
static bool try_on_processes(struct vp_derivation *d, const struct step *step)
{
    struct vp_kernel before = *d->kernel, first = before;
    unsigned tried = 0, answers = 0;
    bool agreed = true;
    for (size_t i = 0; i < d->task_count && tried < MAX_PROCESSES_TRIED && answers < 2; i++) {
        d->task = d->tasks[i % 2 ? d->task_count - 1 - i / 2 : i / 2];
        d->mm = vp_peek(d->kernel, d->task, VP_F_TASK_MM);
        tried += d->mm != 0;
        if (!d->mm || !try_step(d, step->run))
            continue;
        if (answers++ == 0)
            first = *d->kernel;
        agreed = agree(&first, d->kernel);
        *d->kernel = before;
    }
    if (agreed)
        *d->kernel = first;
    return answers > 0 && agreed;
}

bool vp_derive(struct vp_derivation *d)
{
    uint64_t before = d->done;
    bool has_tasks = try_step(d, vp_derive_task_list);
    for (size_t i = 0; i < VP_COUNT(steps); i++) {
        const struct step *step = &steps[i];
        if ((d->done >> i & 1) || (!has_tasks && !(step->traits & ALONE)) ||
            (step->needs != ANY && !vp_has(d->kernel, step->needs)))
            continue;
        if (step->traits & PROCESS ? try_on_processes(d, step) : try_step(d, step->run))
            d->done |= UINT64_C(1) << i;
    }
    return d->done != before;
}

bool vp_derivation_is_complete(const struct vp_derivation *d)
{
    return d->done == (UINT64_C(1) << VP_COUNT(steps)) - 1;
}

struct vp_derivation *vp_derivation_new(struct vp_kernel *kernel, const struct vp_ksyms *symbols)
{
    if (vp_tasks_readable(kernel))
        return NULL;
    struct vp_derivation *d = vp_new(struct vp_derivation);
    *d = (struct vp_derivation){kernel, symbols, (int)kernel->word, .init_task = kernel->init_task};
    if (!d->init_task)
        vp_derive_from_image(d);
    d->described = vp_has(kernel, VP_F_TASK_TID);
    for (size_t i = 0; i < VP_COUNT(steps); i++)
        d->done |= (uint64_t)(d->described && (steps[i].traits & LAYOUT)) << i;
    return d;
}

void vp_derivation_free(struct vp_derivation *d)
{
    if (d)
        vp_vec_free(&d->mentions);
    free(d);
}
