#include "host/tasks.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/proc.h"
#include "base/text.h"
#include "host/generator.h"
#include "host/process.h"

#define CGROUP_LIFETIME (2 * VP_SECOND)
enum { MAX_OPEN_MEMORIES = 128 };

static void set_name(char name[VP_NAME_SIZE], const char *to)
{
    snprintf(name, VP_NAME_SIZE, "%s", to);
}

static struct vp_process *new_process(struct vp_tasks *tasks, uint32_t pid, const char *name)
{
    struct vp_process *process = vp_new(struct vp_process);
    process->pid = pid;
    process->memory = -1;
    set_name(process->name, name);
    vp_map_put_pointer(&tasks->processes, pid, process);
    return process;
}

static void free_thread(struct vp_tasks *tasks, struct vp_thread *thread)
{
    struct vp_process *process = thread->process;
    process->exited_threads -= thread->exited != 0;
    free(thread);
    if (--process->threads > 0)
        return;
    if (vp_map_get_pointer(&tasks->processes, process->pid) == process)
        vp_map_remove(&tasks->processes, process->pid);
    vp_instance_release(process->instance);
    tasks->open_memories -= process->memory >= 0;
    vp_fd_drop(&process->memory);
    VP_EACH (region, &process->regions)
        vp_file_release(region->file);
    tasks->regions -= process->regions.count;
    vp_vec_free(&process->regions);
    vp_jit_release(process->jit);
    free(process->cgroup);
    free(process);
}

/* Replaces any thread that had this id. */
static struct vp_thread *new_thread(struct vp_tasks *tasks, struct vp_process *process, uint32_t tid,
                                    const char *name)
{
    struct vp_thread *thread = vp_new(struct vp_thread), *old = vp_map_get_pointer(&tasks->threads, tid);
    thread->process = process;
    process->threads++;
    set_name(thread->name, name);
    vp_map_put_pointer(&tasks->threads, tid, thread);
    if (old)
        free_thread(tasks, old);
    return thread;
}

struct vp_thread *vp_tasks_find_thread(const struct vp_tasks *tasks, uint32_t pid, uint32_t tid)
{
    struct vp_thread *thread = vp_map_get_pointer(&tasks->threads, tid);
    return thread && thread->process == vp_map_get_pointer(&tasks->processes, pid) ? thread : NULL;
}

struct vp_thread *vp_tasks_thread(struct vp_tasks *tasks, uint32_t pid, uint32_t tid)
{
    struct vp_thread *thread = vp_tasks_find_thread(tasks, pid, tid);
    if (thread)
        return thread;
    struct vp_process *process = vp_map_get_pointer(&tasks->processes, pid);
    if (!process)
        process = new_process(tasks, pid,
                              pid == 0            ? "[idle]"
                              : pid == VP_NO_TASK ? "[exiting]"
                                                  : "[unknown]");
    return new_thread(tasks, process, tid, process->name);
}

static struct vp_region shared(struct vp_region region)
{
    vp_file_use(region.file);
    return region;
}

/* A new mapping replaces whatever it overlaps. */
static void add_region(struct vp_tasks *tasks, struct vp_process *process, struct vp_region added)
{
    size_t count = process->regions.count;
    vp_vec_reserve(&process->regions, count + 2);
    struct vp_region *regions = process->regions.at, pieces[3];
    size_t first = vp_vec_upper_bound(&process->regions, added.start);
    first -= first > 0 && regions[first - 1].end > added.start;
    size_t after = vp_vec_upper_bound(&process->regions, added.end - 1), piece_count = 0;
    if (first < after && regions[first].start < added.start) {
        pieces[piece_count] = shared(regions[first]);
        pieces[piece_count++].end = added.start;
    }
    pieces[piece_count++] = added;
    if (first < after && regions[after - 1].end > added.end) {
        struct vp_region rest = shared(regions[after - 1]);
        rest.offset += added.end - rest.start;
        rest.start = added.end;
        pieces[piece_count++] = rest;
    }
    for (size_t i = first; i < after; i++)
        vp_file_release(regions[i].file);
    memmove(regions + first + piece_count, regions + after, (count - after) * sizeof *regions);
    memcpy(regions + first, pieces, piece_count * sizeof *regions);
    process->regions.count = count - (after - first) + piece_count;
    tasks->regions += process->regions.count - count;
}

struct vp_region *vp_process_region(const struct vp_process *process, uint64_t address)
{
    size_t before = vp_vec_upper_bound(&process->regions, address);
    return before && address < process->regions.at[before - 1].end ? &process->regions.at[before - 1] : NULL;
}

static bool is_long_gone(const struct vp_tasks *tasks, const struct vp_process *process, uint64_t time)
{
    const struct vp_thread *leader = vp_map_get_pointer(&tasks->threads, process->pid);
    return process->threads == 1 && leader && leader->exited && leader->exited + VP_EXIT_GRACE < time;
}

struct vp_process *vp_tasks_find_owner(const struct vp_tasks *tasks, uint64_t address, uint64_t time,
                                       bool *only)
{
    struct vp_process *owner = NULL;
    const struct vp_region *first = NULL;
    size_t position = 0;
    *only = false;
    for (struct vp_process *process; (process = vp_map_next_pointer(&tasks->processes, &position));) {
        const struct vp_region *region = vp_process_region(process, address);
        if (!region || is_long_gone(tasks, process, time))
            continue;
        *only = !first;
        if (!first) {
            owner = process;
            first = region;
        } else if (!region->file || region->file != first->file ||
                   region->start - region->offset != first->start - first->offset) {
            return NULL;
        }
    }
    return owner;
}

static bool read_memory(struct vp_address_space *space, uint64_t address, void *out, size_t count)
{
    return vp_read_process(space->tid, address, out, count);
}

/* The programs that the new region overlaps stay, as doubtful regions: it may be a copy of their code. */
static void add_generated_region(struct vp_tasks *tasks, struct vp_process *process, uint32_t tid,
                                 struct vp_region added)
{
    VP_VEC(struct vp_region) covered = {0};
    size_t first = vp_vec_upper_bound(&process->regions, added.start);
    for (size_t i = first - (first > 0);
         tasks->live && i < process->regions.count && process->regions.at[i].start < added.end; i++) {
        struct vp_region old = process->regions.at[i];
        uint64_t start = VP_MAX(old.start, added.start);
        if (old.end > added.start && old.file && old.file->is_elf)
            vp_vec_push(&covered, shared((struct vp_region){start, VP_MIN(old.end, added.end),
                                                            old.offset + start - old.start, old.file,
                                                            .doubtful = true}));
    }
    add_region(tasks, process, added);
    VP_EACH (old, &covered) {
        static const struct vp_address_space_ops ops = {.read = read_memory};
        vp_region_check(old, &(struct vp_address_space){&ops, .tid = tid}, old->start, false);
        add_region(tasks, process, *old);
    }
    vp_vec_free(&covered);
}

static void add_jit(struct vp_tasks *tasks, struct vp_process *process, struct vp_jit *parent)
{
    struct vp_generator *generator = tasks->new_generator(tasks->context, process->pid);
    generator->born = process->born;
    process->jit = vp_jit_new(tasks->jits, generator, parent);
}

bool vp_tasks_read(struct vp_tasks *tasks, struct vp_process *process, uint32_t tid, uint64_t address,
                   void *out, size_t count)
{
    if (process->memory < 0 && tasks->open_memories >= MAX_OPEN_MEMORIES) {
        size_t position = 0;
        for (struct vp_thread *thread; (thread = vp_map_next_pointer(&tasks->threads, &position));)
            vp_fd_drop(&thread->process->memory);
        tasks->open_memories = 0;
    }
    if (process->memory < 0) {
        /* Either may have ended. */
        if ((process->memory = vp_openf(O_RDONLY, "/proc/%u/task/%u/mem", process->pid, tid)) < 0)
            process->memory = vp_openf(O_RDONLY, "/proc/%u/mem", process->pid);
        tasks->open_memories += process->memory >= 0;
    }
    return process->memory >= 0 && vp_read_at(process->memory, address, out, count);
}

/* The first runtime that a process maps stays its own, for as long as it is mapped. */
static void look_for_runtime(struct vp_tasks *tasks, struct vp_process *process,
                             const struct vp_region *added)
{
    const struct vp_region *own =
        process->instance ? vp_process_region(process, vp_instance_start(process->instance)) : NULL;
    if (!tasks->instances || (own && (!own->file || own->file == vp_instance_file(process->instance))))
        return;
    vp_instance_release(process->instance);
    process->instance = vp_instance_new(tasks->instances, added, process->pid, process->pid);
}

static void tell_jit(struct vp_tasks *tasks, struct vp_process *process, uint32_t tid,
                     const struct vp_file *file, bool generated)
{
    const char *path = file && tasks->live ? file->image.path : "";
    bool is_read = process->instance && vp_instance_file(process->instance) == file &&
                   vp_instance_is_known(process->instance);
    bool is_jvm = vp_ends_with(path, "/libjvm.so") && !is_read;
    if (!tasks->jits || (!generated && !is_jvm))
        return;
    if (!process->jit)
        add_jit(tasks, process, NULL);
    if (is_jvm)
        vp_host_maps_jvm(process->jit, tid);
    else if (vp_ends_with(path, ".dump") && file->readable)
        vp_host_maps_dump(process->jit, tid, file->parsed.fd);
    else if (tasks->live) /* its map may be removed before a sample needs it */
        vp_jit_maps_code(process->jit, tid);
}

static bool is_vacant(const struct vp_process *process, const struct vp_mapping *map)
{
    size_t before = vp_vec_upper_bound(&process->regions, map->start + map->length - 1);
    return before == 0 || process->regions.at[before - 1].end <= map->start;
}

bool vp_tasks_keep_past(const struct vp_tasks *tasks, const struct vp_event *event)
{
    const struct vp_thread *thread = vp_tasks_find_thread(tasks, event->pid, event->tid);
    /* The times in an imported recording may be from clocks that disagree. */
    if (!thread || thread->process->jit || thread->process->instance || event->surveyed ||
        !tasks->files.parser)
        return false;
    return event->kind == VP_EVENT_MAP ? is_vacant(thread->process, &event->map)
                                       : event->kind == VP_EVENT_EXIT && !thread->exited;
}

static void apply_map(struct vp_tasks *tasks, const struct vp_event *event)
{
    const struct vp_mapping *map = &event->map;
    struct vp_process *process = vp_tasks_thread(tasks, event->pid, event->tid)->process;
    struct vp_region region = {map->start, map->start + map->length, map->offset,
                               vp_host_files_get(&tasks->files, event->tid, map),
                               .since = vp_tasks_keep_past(tasks, event) ? event->time : 0};
    region.offset -= region.file ? region.file->start : 0;
    if (region.file ? !vp_file_holds_generated_code(region.file)
                    : map->path[0] == '[' && map->path[1] == 'v') {
        add_region(tasks, process, region);
        look_for_runtime(tasks, process, &region);
        tell_jit(tasks, process, event->tid, region.file, false);
        return;
    }
    tell_jit(tasks, process, event->tid, region.file, true);
    vp_file_release(region.file);
    region.file = NULL;
    add_generated_region(tasks, process, event->tid, region);
}

const char *vp_tasks_cgroup(const struct vp_tasks *tasks, struct vp_process *process, uint64_t time)
{
    if (tasks->reads_cgroups && process->pid && time > process->cgroup_read + CGROUP_LIFETIME) {
        char *now = vp_proc_cgroup(process->pid);
        if (now) {
            free(process->cgroup);
            process->cgroup = now;
        }
        process->cgroup_read = time;
    }
    return process->cgroup ? process->cgroup : "";
}

static void apply_exec(struct vp_tasks *tasks, const struct vp_event *event)
{
    struct vp_process *old = vp_map_get_pointer(&tasks->processes, event->pid),
                      *process = new_process(tasks, event->pid, event->name);
    process->fresh = true;
    process->born = event->surveyed ? 0 : event->time;
    vp_tasks_cgroup(tasks, process, event->time); /* it may be gone when its samples are read */
    if (old)
        vp_instance_exits(old->instance);
    if (old && event->surveyed) {
        process->jit = old->jit;
        old->jit = NULL;
    } else if (old && old->jit) {
        vp_jit_exits(old->jit);
    }
    new_thread(tasks, process, event->tid, event->name);
}

static void inherit_regions(struct vp_tasks *tasks, struct vp_process *child, const struct vp_process *parent)
{
    if (tasks->regions + parent->regions.count > VP_MAX_REGIONS) {
        tasks->overfull = true;
        return;
    }
    tasks->regions += parent->regions.count;
    VP_EACH (region, &parent->regions)
        vp_vec_push(&child->regions, shared(*region));
}

static void apply_fork(struct vp_tasks *tasks, const struct vp_event *event)
{
    const struct vp_thread *parent = vp_tasks_thread(tasks, event->parent.pid, event->parent.tid);
    struct vp_process *process = parent->process;
    if (event->pid != event->parent.pid) {
        process = new_process(tasks, event->pid, parent->name);
        process->born = event->time;
        process->cgroup = parent->process->cgroup ? vp_strdup(parent->process->cgroup) : NULL;
        if (parent->process->jit)
            add_jit(tasks, process, parent->process->jit);
        process->instance = vp_instance_fork(parent->process->instance, process->pid, process->pid);
        inherit_regions(tasks, process, parent->process);
    }
    new_thread(tasks, process, event->tid, parent->name);
}

static void apply_exit(struct vp_tasks *tasks, const struct vp_event *event)
{
    size_t expired = 0;
    for (; expired < tasks->exits.count && tasks->exits.at[expired].time + VP_EXIT_GRACE < event->time;
         expired++) {
        const struct vp_exit *exit = &tasks->exits.at[expired];
        struct vp_thread *gone = vp_map_get_pointer(&tasks->threads, exit->tid);
        if (gone && gone->exited == exit->time) {
            vp_map_remove(&tasks->threads, exit->tid);
            free_thread(tasks, gone);
        }
    }
    if (expired > 0) {
        tasks->exits.count -= expired;
        memmove(tasks->exits.at, tasks->exits.at + expired, tasks->exits.count * sizeof *tasks->exits.at);
    }
    struct vp_thread *thread = vp_tasks_thread(tasks, event->pid, event->tid);
    thread->process->exited_threads += !thread->exited && event->time;
    thread->exited = event->time ? event->time : thread->exited;
    if (thread->process->exited_threads == thread->process->threads)
        vp_instance_exits(thread->process->instance);
    if (thread->process->jit && event->tid == event->pid)
        vp_jit_exits(thread->process->jit);
    vp_vec_push(&tasks->exits, (struct vp_exit){event->time, event->tid});
}

void vp_tasks_apply(struct vp_tasks *tasks, const struct vp_event *event)
{
    if (event->kind == VP_EVENT_FORK) {
        apply_fork(tasks, event);
    } else if (event->kind == VP_EVENT_EXIT) {
        apply_exit(tasks, event);
    } else if (event->kind == VP_EVENT_EXEC) {
        apply_exec(tasks, event);
    } else if (event->kind == VP_EVENT_NAME) {
        struct vp_thread *thread = vp_tasks_thread(tasks, event->pid, event->tid);
        set_name(thread->name, event->name);
        if (event->tid == event->pid)
            set_name(thread->process->name, event->name);
    } else if (event->kind == VP_EVENT_MAP && event->map.start + event->map.length > event->map.start) {
        apply_map(tasks, event);
    }
}

void vp_tasks_free(struct vp_tasks *tasks)
{
    size_t position = 0;
    for (struct vp_thread *thread; (thread = vp_map_next_pointer(&tasks->threads, &position));)
        free_thread(tasks, thread);
    vp_map_free(&tasks->threads);
    vp_map_free(&tasks->processes);
    vp_vec_free(&tasks->exits);
    vp_files_free(&tasks->files.cache);
}
